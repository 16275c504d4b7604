"""The client's side of a workspace: uploads, diffs, and applying changes to a folder."""
