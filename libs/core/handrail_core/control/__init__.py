"""Resumes a conversation, changes its settings, and stops it before its workers leave."""
