"""The fold's rules. Each one applies an event to the state, or says why the event is void."""
