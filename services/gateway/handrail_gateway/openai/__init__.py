"""OpenAI's API, with the agent in the place of a model. One request is one turn of a conversation.

`bodies` reads both kinds of request as one `Asking`, `turns` carries that out, and `chat` and
`responses` word the answer.
"""
