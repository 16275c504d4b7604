"""Turns conversations and reports into text for a terminal."""
