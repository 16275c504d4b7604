"""The program that drives Chromium. It is copied into the sandbox and run there.

An image's own Python may run it, so it imports nothing of Handrail's and keeps to Python 3.10. It
knows no secrets. It cuts text only at a generous limit, and leaves the supervisor to mask the text
and then shorten it.
"""
