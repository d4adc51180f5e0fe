"""Stock Arm Compute Library (ACL), tuned through the two files that it reads at run time."""
