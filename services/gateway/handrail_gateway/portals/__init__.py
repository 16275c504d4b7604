"""Serves what is in a sandbox to a person's browser, each portal under a host name of its own.

`routes` asks for a portal on the log, and gives a ticket. `gate` takes every request to such a
name before the API can see it, and lets in whoever has a pass. `proxy` passes the request on.
"""
