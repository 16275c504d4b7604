"""Keeps each conversation's files on this host: finds, records and restores them."""
