"""The training loop, with its tasks, losses and augmentation."""
