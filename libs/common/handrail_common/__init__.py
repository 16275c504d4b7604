"""What any Handrail process may need, with no bus: tasks, logging, locks and host programs."""
