"""Data augmentation.

Unless a docstring says otherwise, pixel arrays are uint8 RGB (H, W, 3), boxes are xyxy in pixels,
a `size` is (width, height), and a `shape` is (height, width). Transforms do not modify their input
image, which may be cached. The order of random draws determines a seeded run's result.
"""
