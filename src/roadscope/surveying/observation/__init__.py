"""Frame sampling and cached inference."""
