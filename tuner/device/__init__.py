"""The device side: finding devices, and building, running, checking and timing plans on them."""
