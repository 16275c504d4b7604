"""Is copied into the sandbox and run there, perhaps by an image's own Python.

So it imports nothing of Handrail's, and keeps to Python 3.10. It knows no secret. It cuts no text
but at a far limit, and leaves masking and then cutting to the supervisor.
"""
