"""The steps that a model is made of, and a folder for each kind of step with its kernel and its reference."""
