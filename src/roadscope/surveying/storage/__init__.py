"""Reading and writing the survey directory."""
