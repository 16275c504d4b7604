"""The event log, blobs, leases and the generic worker, on NATS JetStream. Private to Handrail."""
