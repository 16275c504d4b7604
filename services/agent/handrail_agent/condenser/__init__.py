"""Keeps a request within its model's window. The log stays whole."""

from handrail_agent.condenser.condensing import Condensing, Cut, NoRoom
from handrail_agent.condenser.strategies import STRATEGIES, Strategy

__all__ = ["STRATEGIES", "Condensing", "Cut", "NoRoom", "Strategy"]
