"""The changes that a conversation made to its files: showing, applying and committing them."""
