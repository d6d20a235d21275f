"""The tables and the HTML report that are derived from a stored survey."""
