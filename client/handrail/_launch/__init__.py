"""Starts nats-server and the services, and finds the keys and programs that they need."""
