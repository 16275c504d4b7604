"""Uses a service's code in this process, for a client that does not start that service."""
