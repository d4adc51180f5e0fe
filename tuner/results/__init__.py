"""What the stored finalists say under given limits: each layer's winner, and how the methods compare."""
