"""History → prompt → model → action. Private to Handrail."""
