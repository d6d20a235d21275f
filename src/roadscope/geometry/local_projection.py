"""A map projection to meters east and north of an origin, for planar geometry."""

import numpy as np
from numpy.typing import ArrayLike
from pyproj import CRS, Proj


class LocalProjection:
    """A transverse Mercator projection centered on `origin_lon_lat`.

    Unlike UTM, it has no zone boundary that could cross the survey area. All geographic
    coordinates are (longitude, latitude) in degrees, on WGS 84.
    """

    def __init__(self, origin_lon_lat: ArrayLike) -> None:
        lon, lat = np.asarray(origin_lon_lat, float).tolist()
        self._proj = Proj(proj="tmerc", lat_0=lat, lon_0=lon, ellps="WGS84")
        self.crs: CRS = self._proj.crs

    def project(self, lon_lat: ArrayLike) -> np.ndarray:
        """Return the (..., 2) east and north coordinates, in meters, of (..., 2) `lon_lat`."""
        lon, lat = np.moveaxis(np.asarray(lon_lat, float), -1, 0)
        return np.stack(self._proj(lon, lat), -1)

    def unproject(self, points_m: ArrayLike) -> np.ndarray:
        """Return the (..., 2) longitude and latitude of (..., 2) `points_m`."""
        east, north = np.moveaxis(np.asarray(points_m, float), -1, 0)
        return np.stack(self._proj(east, north, inverse=True), -1)
