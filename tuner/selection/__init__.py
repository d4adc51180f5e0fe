"""Rules that choose a method: fitting ours, scoring any, and those of Arm Compute Library."""
