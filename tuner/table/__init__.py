"""`Table`, its lookups and its JSON. Loading one and looking a layer up need only the standard library."""
