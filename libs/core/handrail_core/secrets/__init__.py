"""A tenant's saved secrets, their fingerprints, and the encryption of secrets."""
