"""What every Handrail process needs, with no bus: tasks, a clock, the logger and telemetry."""
