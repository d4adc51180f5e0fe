"""Work on a program's text that a driver's compiler would do, or fails to."""
