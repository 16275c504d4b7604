"""Action → verdict. Private to Handrail."""
