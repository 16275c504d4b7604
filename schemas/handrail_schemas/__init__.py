"""Events, tool calls, subjects and the fold. Pure: nothing here does I/O.

Private to Handrail. The events themselves are public, as docs/events.md describes them.
"""

__version__ = "0.1.0"
