"""From frames and positions to one record per defect and a rating per stretch of road."""
