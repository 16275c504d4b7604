"""Derives a conversation's state from its events. Start with `reducer.py`."""
