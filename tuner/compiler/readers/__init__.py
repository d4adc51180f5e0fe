"""Each model format's operators, in terms of the graph's operations."""
