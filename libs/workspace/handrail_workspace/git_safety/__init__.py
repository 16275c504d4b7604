"""Keeps the user's own git from running what the agent wrote in a folder that is used in place.

1. What the user's repositories would run is mounted read-only (`protected_paths`).
2. No mount can keep a new file from being made. So the supervisor watches the workspace for as long
   as the sandbox lives (`monitor`), and sets aside a new hook or setting at once (`quarantine`).
3. What changes while nothing runs in the sandbox is the user's own work, and is left alone.
4. Git's own formats are read by git (`host_git`), in a way that runs none of a repository's code.
"""
