"""Backups, restores, API keys and the auditor's consumer."""
