"""Alembic's scripts. A store runs them when it opens a new or older database."""
