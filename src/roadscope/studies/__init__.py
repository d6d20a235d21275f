"""`study`: the papers' experiments, on any data."""
