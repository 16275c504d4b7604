"""The `handrail` command. `app` declares it; the other modules load only when they are used."""
