"""Range images from laser and stereo scanners, alone or fused with their intensity images."""

from itertools import product
from pathlib import Path

import cv2
import numpy as np

from roadscope.boxes import Size
from roadscope.errors import UnreadableInputError
from roadscope.media.image_file import Photo, open_photo
from roadscope.media.resize import resize_image

_RANGE_NAME = "range"  # the directory name, and the suffix of the file stem
_SUFFIXES = (".png", ".tif", ".tiff", ".bmp", ".jpg", ".PNG", ".TIF", ".TIFF", ".BMP", ".JPG")
_SURFACE_GRID_SIZE = 96
_SURFACE_FIT_ITERATIONS = 8
_OUTLIER_SIGMAS = 2.5
_MAD_TO_SIGMA = 1.4826  # for a normal distribution
_MIN_VALID_FRACTION = 1e-3
_ZERO_HEIGHT_LEVEL = 128
_LEVELS_PER_UNIT = 30  # the scale saturates at about 35 times the pavement's roughness


def is_range_image(path: Path) -> bool:
    return _RANGE_NAME in path.parts[-3:-1] or path.stem.endswith(f"_{_RANGE_NAME}")


def find_range_image(photo_path: Path) -> Path:
    """Return the range image of `images/a.jpg`, such as `range/a.png` or `images/a_range.png`."""
    parent = photo_path.absolute().parent
    candidate_stems = (
        parent.parent / _RANGE_NAME / photo_path.stem,
        parent.parent.parent / _RANGE_NAME / parent.name / photo_path.stem,
        parent / f"{photo_path.stem}_{_RANGE_NAME}",
    )
    for stem, suffix in product(candidate_stems, _SUFFIXES):
        if (path := Path(f"{stem}{suffix}")).is_file():
            return path
    raise UnreadableInputError(
        f"it has no range image; expected {_RANGE_NAME}/NAME.png or NAME_{_RANGE_NAME}.png"
    )


class RangeScanImage:
    """An `ImageSource` whose channels are intensity, height residual and valid fraction.

    Without `use_intensity`, the first channel repeats the height residual.
    """

    def __init__(self, path: Path, use_intensity: bool = True) -> None:
        self.photo, self._use_intensity = Photo(path), use_intensity
        self.size, self._range_path = self.photo.size, find_range_image(path)

    def read_pixels(self, size: Size | None = None) -> np.ndarray:
        size = size or self.size
        with open_photo(self._range_path) as image:
            ranges = np.asarray(image.convert("L") if image.mode in ("RGB", "RGBA") else image)
        height_residual, valid_fraction = compute_height_residual(ranges, size)
        if not self._use_intensity:
            return cv2.merge([height_residual, height_residual, valid_fraction])
        intensity = cv2.cvtColor(self.photo.read_pixels(size), cv2.COLOR_RGB2GRAY)
        return cv2.merge([intensity, height_residual, valid_fraction])


def compute_height_residual(ranges: np.ndarray, size: Size) -> tuple[np.ndarray, np.ndarray]:
    """Return two uint8 images at `size`: height above the road surface, and valid fraction.

    A height of 128 is on the fitted surface. A zero in the (H, W) `ranges` is a missing return,
    which is excluded from all averages and gets the height 128.
    """
    valid = np.isfinite(ranges) & (ranges != 0)
    if not valid.any():
        return np.full(size[::-1], _ZERO_HEIGHT_LEVEL, np.uint8), np.zeros(size[::-1], np.uint8)
    centered = np.where(valid, ranges - np.float32(np.median(ranges[valid][::97])), np.float32(0))
    weights = resize_image(valid.astype(np.float32), size)
    has_return = weights > _MIN_VALID_FRACTION
    heights = resize_image(centered.astype(np.float32), size)
    heights = heights / np.maximum(weights, _MIN_VALID_FRACTION)
    residual = (heights - _upsample_surface(_fit_surface(heights, weights), size)) * has_return
    # The pavement may be smoother than half of the sensor's quantization step.
    min_roughness = 0.5 if ranges.dtype.kind in "iu" else 1e-9
    roughness = max(_estimate_sigma(residual[has_return][::7]), min_roughness)
    levels = _ZERO_HEIGHT_LEVEL + _LEVELS_PER_UNIT * np.arcsinh(residual / roughness)
    return levels.round().clip(0, 255).astype(np.uint8), (255 * weights).round().astype(np.uint8)


def _upsample_surface(surface: np.ndarray, size: Size) -> np.ndarray:
    """Return `surface` at `size`, extrapolated at the borders, which `resize_image` would clamp."""
    padded = np.pad(surface, 1, "reflect", reflect_type="odd")
    scale_x, scale_y = np.divide(size, _SURFACE_GRID_SIZE)
    matrix = np.array([[scale_x, 0, -(scale_x + 1) / 2], [0, scale_y, -(scale_y + 1) / 2]])
    return cv2.warpAffine(padded, matrix, size)


def _estimate_sigma(residuals: np.ndarray) -> float:
    return _MAD_TO_SIGMA * float(np.median(np.abs(residuals)))


def _fit_surface(heights: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the road surface on a coarse square grid. Outliers such as potholes are excluded.

    A quadratic models camber and tilt, and the blurred residual models ruts and vehicle bounce.
    """
    grid_size = (_SURFACE_GRID_SIZE, _SURFACE_GRID_SIZE)
    coarse_weights = cv2.resize(weights, grid_size, interpolation=cv2.INTER_AREA)
    coarse_heights = cv2.resize(heights * weights, grid_size, interpolation=cv2.INTER_AREA)
    coarse_heights /= np.maximum(coarse_weights, 1e-6)
    axis = np.linspace(-1, 1, _SURFACE_GRID_SIZE, dtype=np.float32)
    y, x = np.meshgrid(axis, axis, indexing="ij")
    terms = np.stack([np.ones_like(x), x, y, x * x, x * y, y * y], -1)
    valid = inliers = coarse_weights > 0.2 * coarse_weights.max()
    for _ in range(_SURFACE_FIT_ITERATIONS):
        quadratic = terms @ np.linalg.lstsq(terms[inliers], coarse_heights[inliers])[0]
        residual = coarse_heights - quadratic
        inliers = valid & (np.abs(residual) <= _OUTLIER_SIGMAS * _estimate_sigma(residual[valid]))
    inlier_fraction = cv2.GaussianBlur(inliers.astype(np.float32), (0, 0), 2)
    return quadratic + cv2.GaussianBlur(residual * inliers, (0, 0), 2) / (inlier_fraction + 0.02)
