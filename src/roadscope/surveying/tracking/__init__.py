"""Projection of detections onto the road, and their association into defects."""
