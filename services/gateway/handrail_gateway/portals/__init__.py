"""Serves what is in a sandbox to a person's browser, each portal under a host name of its own.

`routes` requests a portal through the log and issues a ticket. `middleware` intercepts requests to
portal host names before the API sees them, and checks their token. `proxy` forwards them.
"""
