"""The HTML report: one file with its style, its scripts and Plotly inside."""
