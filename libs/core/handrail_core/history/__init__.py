"""Forks, rewinds and reruns: the operations on a conversation's history."""
