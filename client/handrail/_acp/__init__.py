"""Lets an editor drive Handrail, by the Agent Client Protocol."""
