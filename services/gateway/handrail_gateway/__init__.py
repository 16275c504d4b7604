"""REST and WebSocket access to the log. The routes are public; this package is not."""
