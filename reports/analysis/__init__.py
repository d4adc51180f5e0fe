"""The figures that the renderers share, with no layout."""
