"""Dataset preparation, sampling and batch collation."""
