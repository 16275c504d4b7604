"""Builds a model request from the history. The texts are in `prompts/`."""
