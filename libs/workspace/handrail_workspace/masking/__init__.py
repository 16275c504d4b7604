"""Finds secrets in text and bytes, and replaces them with their names."""
