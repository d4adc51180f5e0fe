"""The sweep: which configuration to try next, and what becomes of each."""
