"""Child processes: starting one, and calling an object in it with a deadline."""
