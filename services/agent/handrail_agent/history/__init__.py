"""The conversation as the model sees it, and the rules that read it."""
