"""Exports a conversation as one file, for another installation or an auditor, and imports it.

docs/reference/archive-formats.md describes the format. These invariants hold:

1. An export holds the conversation's own blobs and no others, and no secret.
2. An export may come from anybody. All of it is checked before anything is stored, no name in it
   becomes a path, and none of its settings is adopted.
"""
