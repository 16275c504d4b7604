"""The worker's side of portals: it opens them, and relays their bytes over the bus."""
