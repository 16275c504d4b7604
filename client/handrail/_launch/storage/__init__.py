"""Local files: the data folder's keys, locks and free space, and bounded reads and writes."""
