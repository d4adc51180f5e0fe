"""A sweep of many devices. Each has a station, a process that sweeps its share of the layers."""
