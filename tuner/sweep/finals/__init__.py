"""The finals: which trials take part, when they are held, and how they are checked and timed."""
