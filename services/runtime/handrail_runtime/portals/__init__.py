"""Lets a person's browser reach an editor, a desktop or a port inside a sandbox.

The worker opens a portal, once it has checked the verdict (`opening`). The supervisor remembers
that, and connects to nothing else (`doors`). `switchboard` carries the bytes over the bus.
"""
