"""Code that runs in both the worker and the supervisor, and imports neither."""
