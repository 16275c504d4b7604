"""Carries out and previews rewinds of a conversation's files."""
