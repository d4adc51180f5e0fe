"""Methods that users write: their own kernels, tuned and checked as ours are."""
