"""Asks a runtime to mask what a person has typed, before that goes on the log."""

from pydantic import BaseModel, Field

from handrail_schemas.payloads.base import Name

TEXT_CHARS = 100_000
"""A longer text is sent in parts, so that each fits a message of the bus."""


class MaskQuery(BaseModel):
    conversation: Name
    text: str = Field(repr=False)


class MaskAnswer(BaseModel):
    text: str
