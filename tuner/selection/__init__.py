"""This package fits our rules for choosing a method, scores any, and repeats Arm Compute Library's."""
