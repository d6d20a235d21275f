"""The `review` command: a local web server for correcting a survey in the browser."""
