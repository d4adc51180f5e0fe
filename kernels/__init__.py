"""What to run, as plain data. Nothing here calls OpenCL or stores anything."""
