"""The process that owns a host's sandboxes, and the workers' way to it.

There is one for each data folder. It starts when a worker needs it, and ends when it has neither
workers nor sandboxes. One for all sandboxes, not one each, is what keeps a sandbox to a few
megabytes. It never talks to the bus, and holds none of Handrail's keys. It is told a conversation's
secrets, and the key to an outside agent's model.
"""
