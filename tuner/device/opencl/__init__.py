"""Running plans through pyopencl, in this process."""
