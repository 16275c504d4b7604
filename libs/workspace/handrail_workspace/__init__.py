"""Works with files on a host, without the bus: checkpoints, merges, masking and git safety."""
