"""Road centerlines, their file reader and map matching."""
