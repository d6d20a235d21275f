"""Loss functions and target assignment."""
