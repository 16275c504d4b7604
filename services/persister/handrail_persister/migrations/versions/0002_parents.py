"""Sub-agents' conversations name their parent."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("conversations", sa.Column("parent", sa.String))
    op.create_index("conversations_by_parent", "conversations", ["tenant", "parent", "first_seq"])
