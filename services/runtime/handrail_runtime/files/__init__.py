"""A person's way to a conversation's files, through the gateway.

    counter → answers → views: the folder itself, or its checkpoint
                      → comparing → history
    placing → the folder

1. None of this enters a sandbox or disturbs an action, so it works while the agent is busy or idle.
   It runs nothing of the workspace's: git is given bytes, in a store of Handrail's own.
2. The agent writes the folder meanwhile. So each path is opened one step at a time, and no link is
   ever followed, not even one that stays inside.
3. What is fenced off from the agent is kept from people too, and all that leaves is masked.
4. An answer goes back in pieces and is stored nowhere. The object store forgets nothing, and any
   auditor reads it, so it must not get what checkpoints leave out.
"""
