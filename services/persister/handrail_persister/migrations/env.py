"""Alembic's entry point. `database.migrate` hands it an open transaction."""

from alembic import context

from handrail_persister.tables import metadata

context.configure(connection=context.config.attributes["connection"], target_metadata=metadata)
context.run_migrations()
