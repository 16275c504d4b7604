"""Events, tool calls, subjects and the fold. Nothing in this package does I/O.

The package is private to Handrail. The events themselves are public: see docs/reference/events.md.
"""

__version__ = "0.1.0"
