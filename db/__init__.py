"""Storage: the schema, the store and its queries."""
