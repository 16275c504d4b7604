"""The `handrail` command. `app` gathers the declarations; a command's code loads as it runs."""
