"""This package words the reports for a terminal, and as Markdown."""
