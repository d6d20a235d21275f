"""File, progress, parallelism, association and serialization helpers."""
