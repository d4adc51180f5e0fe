"""The child processes that build and measure, here or behind the link to another machine."""
