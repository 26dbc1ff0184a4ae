"""Alembic's entry point. `db.store.migrate` passes in a connection that holds the migration lock."""

from alembic import context

from db.store.migrate import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
