"""Makes a set of changes in a folder completely or not at all."""
