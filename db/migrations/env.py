"""Runs the migrations inside the transaction that the caller holds."""

from alembic import context

from tuner.db.schema import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
