"""Turns a model's reply into tool calls and an event payload."""
