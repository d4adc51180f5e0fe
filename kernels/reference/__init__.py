"""The right answer for a layer, which shares no code with the kernels, and random values to ask it for."""
