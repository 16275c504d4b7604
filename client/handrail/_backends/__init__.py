"""The backends through which the CLI and the SDK reach conversations: NATS and HTTP."""
