"""Keeps each conversation's files on this host: finds, records, restores and rewinds them."""
