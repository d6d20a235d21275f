"""Model loading, preprocessing, postprocessing and the inference engines."""
