"""One migration a file, numbered in order. A released one never changes."""
