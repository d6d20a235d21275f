"""The top-down texture of a road. Its rows run along the road, and its columns across."""

import cv2
import numpy as np
from numpy.random import Generator

from roadscope.labels import ALLIGATOR_CRACK, LONGITUDINAL_CRACK, POTHOLE, TRANSVERSE_CRACK
from roadscope.simulation.road import LANE_WIDTH_M, Road, TrueDefect

PIXELS_PER_M = 64
HALF_WIDTH_M = 6.0
MARGIN_M = 48.0  # the texture extends this far beyond both ends of the road
GRASS_COLOR = (92, 118, 62)
_TILE_LENGTH_M = 48
_DEFECT_PADDING_M = 0.1
_ALLIGATOR_CELLS_PER_M2 = 11


def render_surface(road: Road, rng: Generator) -> np.ndarray:
    """Return the (H, W, 3) RGB texture of `road` with its defects, at `PIXELS_PER_M`."""
    tile = _render_intact_tile(rng)
    tile_count = int(np.ceil((road.length_m + 2 * MARGIN_M) / _TILE_LENGTH_M))
    # Alternate tiles are mirrored, so that they join without a seam.
    surface = np.vstack([tile[:: 1 if index % 2 else -1] for index in range(tile_count)])
    for defect in road.defects:
        half_size_m = np.array([defect.length_m, defect.width_m]) / 2 + _DEFECT_PADDING_M
        center_m = np.array([defect.along_m + MARGIN_M, defect.across_m + HALF_WIDTH_M])
        corners_m = center_m + np.array([-half_size_m, half_size_m])
        (top, left), (bottom, right) = (corners_m * PIXELS_PER_M).round().astype(int)
        window = surface[top:bottom, left:right]
        render_shading = _render_pothole if defect.label == POTHOLE else _render_cracks
        shading = render_shading(defect, window.shape[:2], rng)
        window[:] = (window * shading[..., None]).clip(0, 255)
    return surface


def _generate_noise(shape: tuple[int, ...], grain_px: float, rng: Generator) -> np.ndarray:
    """Return smooth Gaussian noise of `shape`, with features of about `grain_px`."""
    coarse_shape = [max(2, round(length / grain_px)) for length in shape]
    coarse = rng.standard_normal(coarse_shape, np.float32)
    return cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_CUBIC)


def _render_intact_tile(rng: Generator) -> np.ndarray:
    """Return `_TILE_LENGTH_M` of undamaged road with wheel paths, markings and grass shoulders."""
    shape = (_TILE_LENGTH_M * PIXELS_PER_M, round(2 * HALF_WIDTH_M * PIXELS_PER_M))
    along_m = np.arange(shape[0])[:, None] / PIXELS_PER_M
    offset_m = np.abs(np.arange(shape[1]) / PIXELS_PER_M - HALF_WIDTH_M)
    grain, blotches, patches = (_generate_noise(shape, size_px, rng) for size_px in (1.3, 9, 90))
    wheel_paths = np.exp(-((np.abs(offset_m - LANE_WIDTH_M / 2) - 0.8) ** 2) / 0.15)
    asphalt = 122 + 8 * grain + 2.5 * blotches + 2.5 * patches - 7 * wheel_paths
    is_edge_line = np.abs(offset_m - LANE_WIDTH_M) < 0.07
    is_center_dash = (offset_m < 0.06) & (np.abs(along_m % 12 - 6) < 2)
    gray = np.where(is_edge_line | is_center_dash, 215 + 6 * grain, asphalt)
    tile = gray[..., None] * np.array([1, 1, 1.02])
    is_grass = offset_m + 0.04 * blotches > LANE_WIDTH_M + 0.7
    tile[is_grass] = (1 + 0.12 * grain + 0.08 * blotches)[is_grass][:, None] * GRASS_COLOR
    return tile.clip(0, 255).astype(np.uint8)


def _render_cracks(defect: TrueDefect, shape: tuple[int, ...], rng: Generator) -> np.ndarray:
    """Return the brightness factor of each pixel in the window of a crack, which has `shape`."""
    height, width = shape
    is_alligator = defect.label == ALLIGATOR_CRACK
    if is_alligator:
        lines = _generate_voronoi_cells(defect, shape, rng)
    elif defect.label == LONGITUDINAL_CRACK:
        lines = [_generate_crack_line(height, width, rng)[:, ::-1]]
    else:
        lines = [_generate_crack_line(width, height, rng)]
    crack_mask = np.zeros(shape, np.uint8)
    thickness = 2 if defect.label == TRANSVERSE_CRACK else 1
    polylines = [line.round().astype(np.int32) for line in lines]
    cv2.polylines(crack_mask, polylines, is_alligator, 255, thickness, cv2.LINE_AA)
    darkness = (0.55 if is_alligator else 0.75) + 0.15 * _generate_noise(shape, 10, rng)
    border_jitter_px = 4 * _generate_noise(shape, 20, rng) * is_alligator
    rows, columns = np.ogrid[:height, :width]
    border_distance_px = np.minimum(
        np.minimum(rows, height - rows), np.minimum(columns, width - columns)
    )
    is_inside = border_distance_px > 4 + border_jitter_px
    return 1 - (crack_mask / 255 * darkness * is_inside).clip(0, 0.9)


def _generate_voronoi_cells(
    defect: TrueDefect, shape: tuple[int, ...], rng: Generator
) -> list[np.ndarray]:
    height, width = shape
    cell_count = round(_ALLIGATOR_CELLS_PER_M2 * defect.length_m * defect.width_m)
    subdivision = cv2.Subdiv2D((0, 0, width, height))
    subdivision.insert(rng.uniform(0, (width, height), (cell_count, 2)).tolist())
    return [np.clip(facet, -1e4, 1e4) for facet in subdivision.getVoronoiFacetList([])[0]]


def _generate_crack_line(length_px: int, width_px: int, rng: Generator) -> np.ndarray:
    """Return the (N, 2) points of a random line, in pixels along and across its window."""
    padding_px = _DEFECT_PADDING_M * PIXELS_PER_M
    along_px = np.arange(padding_px, length_px - padding_px, 5)
    smooth_offsets = cv2.blur(rng.standard_normal((len(along_px), 1)), (1, 7)).ravel()
    offsets = smooth_offsets + rng.normal(0, 0.12, len(along_px))
    across_range_px = (padding_px, width_px - padding_px)
    across_px = np.interp(offsets, (offsets.min(), offsets.max()), across_range_px)
    return np.stack([along_px, across_px], 1)


def _render_pothole(defect: TrueDefect, shape: tuple[int, ...], rng: Generator) -> np.ndarray:
    """Return the brightness factor of each pixel in the window of a pothole, which has `shape`."""
    rows_m, columns_m = (np.linspace(-0.5, 0.5, length) * length / PIXELS_PER_M for length in shape)
    along, across = 2 * rows_m[:, None] / defect.length_m, 2 * columns_m / defect.width_m
    radius = np.hypot(along, across) + 0.07 * _generate_noise(shape, 9, rng)
    # The far wall faces the camera and is in shadow. The floor has the texture of gravel.
    shadow = np.clip((radius - 0.6) / 0.2, 0, 1) * np.clip(0.35 + along, 0, 0.75)
    return np.where(radius < 1, (0.8 + 0.16 * _generate_noise(shape, 3, rng)) * (1 - shadow), 1)
