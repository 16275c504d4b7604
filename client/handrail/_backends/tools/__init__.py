"""Offers a user's Python functions to the agent as tools, and runs the calls to them."""
