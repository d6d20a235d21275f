"""Camera models, map projections, routes and intervals."""
