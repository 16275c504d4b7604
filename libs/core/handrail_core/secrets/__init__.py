"""A tenant's saved secrets, their fingerprints, and the masking of secrets."""
