"""Evaluating detections, masks and classifications against labels."""
