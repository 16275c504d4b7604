"""The REST and WebSocket routes, with one module for each resource."""
