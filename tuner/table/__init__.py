"""This package holds `Table`. Loading one and looking a layer up need only the standard library."""
