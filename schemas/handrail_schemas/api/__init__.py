"""Models that the gateway's HTTP API shares with services and clients."""
