"""A folder for each method of convolution, and the way from a layer to a plan."""
