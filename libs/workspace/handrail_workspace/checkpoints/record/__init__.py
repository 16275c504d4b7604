"""Turns a folder into a tree of the checkpoint store."""
