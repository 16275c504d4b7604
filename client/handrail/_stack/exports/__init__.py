"""A conversation as one file, for another installation or for an auditor. docs/archive.md has the
format.

1. An export holds the conversation's own blobs and no others, and no secret.
2. It may come from anybody. All of it is checked before anything is stored, no name in it becomes a
   path, and none of its settings is adopted.
"""
