"""`tuner selftest`: checks and times every kernel form and every operator on one device."""
