"""The security service, which gives each action a verdict. It is private to Handrail."""
