"""Tells the agent's changes to a workspace from everybody else's.

Linux does not tell an unprivileged process who wrote a file, so the answer comes from evidence:

1. When the path changed. A checkpoint before each action keeps earlier changes apart.
2. What the action can write. The editor names its path, some tools only read, and many shell
   commands name their outputs.
3. Whether any process of the sandbox was running at that time.
4. Whether another conversation was acting in the same folder.

Only one thing is presumed: a change during a quick command is that command's, unless there is a
sign of another writer, or the command has only standard tools that do not name the file. Whatever
else lacks evidence is "unknown", and a rewind asks about it.
"""
