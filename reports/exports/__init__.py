"""This package writes results for other programs: as a JSON table, Python, C and T4."""
