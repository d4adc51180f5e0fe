"""The parts of the matrix product that multiply 8-bit values as they are stored."""
