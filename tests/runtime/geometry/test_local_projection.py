import numpy as np
import pytest

from roadscope.geometry.local_projection import LocalProjection


def test_origin_and_points_are_longitude_first():
    points_m = LocalProjection((8, 47)).project([(8, 47), (8.001, 47), (8, 47.001)])
    # At 47° north, one degree is 76,056 m of longitude and 111,171 m of latitude.
    assert points_m == pytest.approx(np.array([(0, 0), (76.056, 0), (0, 111.171)]), abs=1e-3)


def test_unproject_inverts_project_across_antimeridian():
    projection, lon_lat = LocalProjection((179.999, -16.8)), (-179.999, -16.801)
    assert projection.unproject(projection.project(lon_lat)) == pytest.approx(lon_lat, abs=1e-9)
