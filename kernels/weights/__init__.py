"""Reordering weights, once, into the layout that a kernel wants."""
