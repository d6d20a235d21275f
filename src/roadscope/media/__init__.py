"""Image and video input and output. Pixels are upright (H, W, 3) uint8 arrays in RGB order."""
