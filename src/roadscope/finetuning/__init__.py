"""Fine-tuning on a reviewed survey, from its frames to a deployed model."""
