"""The stored format of the log: the event envelope, its payloads, its blobs and its hash chain."""
