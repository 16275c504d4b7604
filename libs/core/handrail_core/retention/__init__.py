"""Deletion of conversations, and pruning of their events and blobs."""
