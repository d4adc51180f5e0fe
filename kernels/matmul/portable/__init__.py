"""The forms of the matrix product that need only OpenCL 1.2."""
