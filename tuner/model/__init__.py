"""Whole models: a file is read into a graph of steps, which are fused and then become one plan."""
