"""The runtime's bus worker: it checks verdicts, claims actions and keeps workspaces recorded."""
