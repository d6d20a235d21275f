"""GPS tracks: a parser for each format, cleaning, and smoothing."""
