"""The generic worker that the agent, security and runtime services share."""
