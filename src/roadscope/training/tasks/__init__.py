"""The training tasks. Each defines its batches, forward pass, losses and validation."""
