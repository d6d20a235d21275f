"""The stored columns and JSON keys of a survey, defined independently of attribute names."""
