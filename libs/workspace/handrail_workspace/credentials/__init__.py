"""Finds the credentials that a workspace holds, so that they are masked like secrets.

    paths            which files may hold credentials, by their names
    parsers          the names and values in such a file
    values           whether a value is a credential, a placeholder or an ordinary setting
    discovery        the credentials in one file
    index            the credentials in a folder, kept current by inotify
    workspace_masker a sandbox's masker, which learns a value before a command can print it

1. Discovery only reads. It follows no link out of the workspace, and runs nothing.
2. A value stays masked after its file has changed or gone, as a copy may remain.
3. No value that was discovered is put on the bus, not even sealed.
"""
