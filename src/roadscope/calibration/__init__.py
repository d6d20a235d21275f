"""Estimation of the camera's mounting and motion from optical flow."""
