"""The HTML report is one file with its style, its scripts and Plotly inside."""
