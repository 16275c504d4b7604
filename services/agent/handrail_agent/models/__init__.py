"""Chooses a model and calls it, with routing, retries and budgets."""
