"""`detect` and `predict`: inference on every photo or video frame."""
