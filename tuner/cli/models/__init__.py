"""What the commands do with a whole model."""
