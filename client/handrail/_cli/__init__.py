"""The `handrail` command. `app` declares the commands, and each one's code loads when it runs."""
