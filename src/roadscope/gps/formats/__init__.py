"""One parser for each GPS file or container format."""
