"""Sources that are text: layer CSVs, benchdnn lists and MIOpen logs."""
