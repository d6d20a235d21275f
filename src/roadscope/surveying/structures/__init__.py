"""The data types that the stages of a survey share."""
