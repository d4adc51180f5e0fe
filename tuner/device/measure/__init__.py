"""Checking and timing plans in child processes, which a bad kernel may kill."""
