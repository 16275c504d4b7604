"""A full-text index, each cost's day, and signed heads. The tables are emptied, to fill anew."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    for table in ("positions", "conversations", "events", "costs"):
        op.execute(f"DELETE FROM {table}")
    op.add_column("costs", sa.Column("day", sa.String))
    op.create_table(
        "heads",
        sa.Column("tenant", sa.String, primary_key=True),
        sa.Column("conversation", sa.String, primary_key=True),
        sa.Column("seq", sa.BigInteger, primary_key=True),
        sa.Column("head", sa.Text, nullable=False),
    )
    if op.get_bind().dialect.name == "sqlite":
        op.execute(
            "CREATE VIRTUAL TABLE passages USING fts5(terms, tenant UNINDEXED, "
            "conversation UNINDEXED, seq UNINDEXED, detail=column, "
            "tokenize='unicode61 remove_diacritics 0')"
        )
    else:
        op.execute("CREATE TABLE passages (terms text, tenant text, conversation text, seq bigint)")
        op.execute(
            "CREATE INDEX passages_by_term ON passages USING gin (to_tsvector('simple', terms))"
        )
