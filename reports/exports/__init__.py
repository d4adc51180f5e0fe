"""Results in forms that other programs read: a JSON table, Python, C and T4."""
