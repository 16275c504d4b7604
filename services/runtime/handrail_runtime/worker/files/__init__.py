"""Lets a person list, download, compare and upload a conversation's files through the gateway.

    query_server → answers → views: the folder itself, or its checkpoint
                           → comparison → head_tree
    upload_handler → the folder

1. None of this enters a sandbox or disturbs an action, so it works while the agent is busy or idle.
   It runs none of the workspace's code: git is given bytes, in a store of Handrail's own.
2. The agent may write the folder meanwhile. So each path is opened one step at a time, and no link
   is ever followed, not even one that stays inside.
3. Paths that are hidden from the agent are hidden from people too, and every answer is masked.
4. An answer goes back in pieces and is stored nowhere. The object store forgets nothing, and any
   auditor reads it, so it must not get what checkpoints leave out.
"""
