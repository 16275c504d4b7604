"""Messages that travel on plain NATS, outside the event stream."""
