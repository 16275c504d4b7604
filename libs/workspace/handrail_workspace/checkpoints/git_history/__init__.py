"""Keeps secrets out of a recorded `.git` folder, and repairs the restored one."""
