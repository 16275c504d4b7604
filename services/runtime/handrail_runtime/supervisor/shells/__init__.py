"""Drives a sandbox's two shells: the one on its terminal, and the one for short scripts."""
