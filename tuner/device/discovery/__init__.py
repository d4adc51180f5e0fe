"""Finding devices, choosing among them and testing that they work."""
