"""Keeps a request within its model's context window. Nothing is removed from the log."""

from handrail_agent.condenser.condensation import Condensing, ContextOverflowError, Cut
from handrail_agent.condenser.strategies import STRATEGIES, Strategy

__all__ = ["STRATEGIES", "Condensing", "ContextOverflowError", "Cut", "Strategy"]
