"""Reads bash text, and reports what it would run and touch. Nothing here runs anything."""
