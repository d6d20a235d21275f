"""Loading labeled images from each supported format into one sample type."""
