"""What a user can do to a conversation: create, control, fork, rewind, export and delete it."""
