"""Stored results: the schema, the store, and `Table`, their read-only form."""
