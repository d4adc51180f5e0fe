"""This package picks each layer's winner from the stored finalists, and compares the methods."""
