"""One sweep on many devices: tasks, and the pools that run them on this machine or on a Dask cluster."""
