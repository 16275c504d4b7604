"""Reads a conversation's files through a runtime, and uploads files and folders."""
