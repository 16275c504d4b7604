"""Records a folder by content, moves it through the object store, and writes it out again.

    watcher → scanner → store → transfer → (object store) → transfer → store → checkout

1. The agent writes the folder while it is read. So every path is opened one step at a time without
   following links, and git is handed the bytes. It never reads a repository, its settings, hooks
   or attributes, and the user's `.git` is copied as plain files.
2. A snapshot may come from any client. It is only ever written into a new folder, or merged into
   a user's folder when the user asks for that.
3. Everything that is kept on a host is a cache. The object store holds the truth.
"""
