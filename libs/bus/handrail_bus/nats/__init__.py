"""The NATS connection, its streams and users, request and reply, and key-value records."""
