"""The process that owns a host's sandboxes and runs the tools' executors.

There is one supervisor for each data folder. It starts when a worker needs it, and ends when it has
neither workers nor sandboxes. Sharing one process among all sandboxes keeps each to a few
megabytes. The supervisor never talks to the bus, and holds none of Handrail's keys. It is told a
conversation's secrets, and the key to an external agent's model.
"""
