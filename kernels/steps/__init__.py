"""The steps of a whole model, and the kernels that are generated for them."""
