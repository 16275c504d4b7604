"""Works out changes to a user's folder, and makes them safely. No other host code writes there.

    authorship → undo ──┐
    merge ──────────────┼→ planner → transaction → journal, operations
    an upload ──────────┘

1. A set of changes is made whole or not at all, also if the process is killed.
2. A file is replaced or deleted only if it still holds what the plan was made from.
3. No link in the folder is followed, because an agent may have put it there.
"""
