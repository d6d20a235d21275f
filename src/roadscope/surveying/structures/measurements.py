"""The footprint and the dimensions of a defect on the road plane."""

import math
from typing import NamedTuple

import shapely

from roadscope.geometry.interval import Interval
from roadscope.labels import ELLIPTICAL_LABELS, LONGITUDINAL_CRACK, TRANSVERSE_CRACK

CRACK_BAND_M = 0.3
MIN_EXTENT_M = 0.05


class Dimensions(NamedTuple):
    length_m: float
    width_m: float | None
    area_m2: float | None


def build_footprint(label: str, along: Interval, across: Interval) -> shapely.Polygon:
    """Return a defect's rectangle in (along, across) meters.

    A linear crack is a band of `CRACK_BAND_M`, since its width cannot be measured.
    """
    if label == LONGITUDINAL_CRACK:
        across = across.resize_to(CRACK_BAND_M)
    elif label == TRANSVERSE_CRACK:
        along = along.resize_to(CRACK_BAND_M)
    along, across = along.expand_to(MIN_EXTENT_M), across.expand_to(MIN_EXTENT_M)
    return shapely.box(along.start, across.start, along.end, across.end)


def compute_dimensions(label: str, along: Interval, across: Interval) -> Dimensions:
    """Return a defect's dimensions. A linear crack has only a length: its width is subpixel."""
    if label in (LONGITUDINAL_CRACK, TRANSVERSE_CRACK):
        return Dimensions((along if label == LONGITUDINAL_CRACK else across).length, None, None)
    area_m2 = along.length * across.length * (math.pi / 4 if label in ELLIPTICAL_LABELS else 1)
    return Dimensions(along.length, across.length, area_m2)
