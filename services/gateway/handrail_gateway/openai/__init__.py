"""OpenAI's API, with the agent in the place of a model. One request is one turn of a conversation.

`bodies` reads both kinds of request as a `BaseIncomingOpenAIRequest`, `turns` runs it, and `chat`
and `responses` format the answer.
"""
