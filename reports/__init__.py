"""This package shows results as text, as a web page, and in forms that other programs read."""
