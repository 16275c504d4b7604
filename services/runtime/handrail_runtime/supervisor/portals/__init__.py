"""Lets a person's browser reach an editor, a desktop or a port inside a sandbox.

The worker opens a portal once it has checked the verdict (`worker.portals.opener`). The supervisor
remembers the open portals and connects to nothing else (`port_forwarder`). The worker carries the
bytes over the bus (`worker.portals.tunnel_relay`).
"""
