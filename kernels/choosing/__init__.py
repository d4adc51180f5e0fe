"""Rules and lookups know a layer by its features, its likeness to others, and conditions on it."""
