"""Opening a survey's inputs and geotagging them."""
