"""Heads that are kept after they are replaced, events that the log lost, and projection errors."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("positions", sa.Column("conversation", sa.String))
    op.add_column("positions", sa.Column("writer", sa.String))
    op.execute(
        "UPDATE positions SET conversation = (SELECT max(conversation) FROM events "
        "WHERE events.tenant = positions.tenant AND events.seq = positions.seq)"
    )
    op.add_column("conversations", sa.Column("problem", sa.Text))
    op.create_table(
        "new_heads",
        sa.Column("tenant", sa.String, primary_key=True),
        sa.Column("conversation", sa.String, primary_key=True),
        sa.Column("retired", sa.BigInteger, primary_key=True, server_default="0"),
        sa.Column("seq", sa.BigInteger, primary_key=True),
        sa.Column("head", sa.Text, nullable=False),
    )
    op.execute("INSERT INTO new_heads SELECT tenant, conversation, 0, seq, head FROM heads")
    op.drop_table("heads")
    op.rename_table("new_heads", "heads")
    op.create_table(
        "lost_events",
        sa.Column("tenant", sa.String, primary_key=True),
        sa.Column("conversation", sa.String, primary_key=True),
        sa.Column("digest", sa.String, primary_key=True),
        sa.Column("seq", sa.BigInteger, nullable=False),
        sa.Column("event", sa.Text, nullable=False),
    )
