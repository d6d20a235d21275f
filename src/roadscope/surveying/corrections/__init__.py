"""Applying review decisions to tracked defects."""
