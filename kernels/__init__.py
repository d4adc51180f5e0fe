"""Layers, plans, parameter spaces, the reference answer and the convolution methods."""
