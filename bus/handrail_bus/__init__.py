"""The log, blobs, leases and the one worker, on NATS JetStream. Private to Handrail."""
