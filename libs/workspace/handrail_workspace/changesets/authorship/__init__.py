"""Works out from a conversation's log who made each change to each path."""
