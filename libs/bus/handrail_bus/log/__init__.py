"""The event log and the blob store: appending, reading and following."""
