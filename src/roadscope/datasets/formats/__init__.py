"""The readers and writers of each dataset format."""
