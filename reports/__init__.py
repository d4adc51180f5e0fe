"""Summaries of stored results, selection rules, renderers and exports."""
