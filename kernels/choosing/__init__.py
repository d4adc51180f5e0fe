"""What rules and lookups know of a layer: its features, its likeness to others, and conditions on it."""
