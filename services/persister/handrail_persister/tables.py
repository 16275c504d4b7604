"""The current tables of the database. A change here needs a migration."""

from sqlalchemy import BigInteger, Column, Double, Index, MetaData, String, Table, Text

metadata = MetaData()

positions = Table(
    "positions",
    metadata,
    Column("tenant", String, primary_key=True),
    Column("seq", BigInteger, nullable=False),
    # When that event was stored. It tells this stream from another that reached the same seq.
    Column("stored_at", String, nullable=False),
    Column("conversation", String),
    # Which persister wrote last. The others then know that their caches are out of date.
    Column("writer", String),
)

conversations = Table(
    "conversations",
    metadata,
    Column("tenant", String, primary_key=True),
    Column("id", String, primary_key=True),
    Column("first_seq", BigInteger, nullable=False),
    Column("status", String, nullable=False),
    Column("summary", Text, nullable=False),
    Column("parent", String),
    # Why some of its events are missing from search and costs.
    Column("problem", Text),
    Index("conversations_by_parent", "tenant", "parent", "first_seq"),
    Index("conversations_by_age", "tenant", "first_seq"),
)

events = Table(
    "events",
    metadata,
    Column("tenant", String, primary_key=True),
    Column("conversation", String, primary_key=True),
    Column("seq", BigInteger, primary_key=True),
    Column("actor", String, nullable=False),
    Column("kind", String, nullable=False),
    # What the user and the agent said, case-folded for searching.
    Column("words", Text),
    Column("event", Text, nullable=False),
)

costs = Table(
    "costs",
    metadata,
    Column("tenant", String, primary_key=True),
    Column("conversation", String, primary_key=True),
    Column("seq", BigInteger, primary_key=True),
    Column("model", String, nullable=False),
    Column("input_tokens", BigInteger, nullable=False),
    Column("output_tokens", BigInteger, nullable=False),
    Column("cached_tokens", BigInteger, nullable=False),
    Column("usd", Double),
    Column("day", String),
)

heads = Table(
    "heads",
    metadata,
    Column("tenant", String, primary_key=True),
    Column("conversation", String, primary_key=True),
    # 0 for the present chain. Heads that were replaced together share a higher number.
    Column("retired", BigInteger, primary_key=True, server_default="0"),
    Column("seq", BigInteger, primary_key=True),
    Column("head", Text, nullable=False),
)

# The only copies of events that the log has lost.
lost_events = Table(
    "lost_events",
    metadata,
    Column("tenant", String, primary_key=True),
    Column("conversation", String, primary_key=True),
    Column("digest", String, primary_key=True),
    Column("seq", BigInteger, nullable=False),
    Column("event", Text, nullable=False),
)

# Each database has a full-text index of its own kind, which only the migrations describe.
passages = Table(
    "passages",
    MetaData(),
    Column("terms", Text),
    Column("tenant", String),
    Column("conversation", String),
    Column("seq", BigInteger),
)
