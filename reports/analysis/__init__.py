"""This package makes the figures that the renderers share, with no layout."""
