"""Drawing detections and masks on an image."""

from collections.abc import Iterable

import cv2
import numpy as np

from roadscope.boxes import Detection
from roadscope.labels import get_label_color

MASK_PALETTE = np.array([(0, 0, 0), (0, 114, 178), (240, 228, 66), (213, 94, 0)], np.uint8)
_MASK_OPACITIES = (0.2, 0.8, 0.6)  # road, crack, pothole
_REFERENCE_SIZE_PX = 800  # lines and text are scaled up on larger images
_GRID_SPACING_PX = 4


def draw_detections(
    pixels: np.ndarray,
    detections: Iterable[Detection],
    mask: np.ndarray | None = None,
    show_scores: bool = True,
) -> np.ndarray:
    """Return a copy of (H, W, 3) `pixels` with labeled boxes and the (H, W) class `mask` on it."""
    canvas = pixels.copy()
    if mask is not None:
        for index, opacity in enumerate(_MASK_OPACITIES, 1):
            tint = np.column_stack([np.eye(3) * (1 - opacity), MASK_PALETTE[index] * opacity])
            cv2.copyTo(cv2.transform(pixels, tint), (mask == index).view(np.uint8), canvas)
    scale = max(1.0, max(canvas.shape[:2]) / _REFERENCE_SIZE_PX)
    font, font_scale, thickness = cv2.FONT_HERSHEY_SIMPLEX, 0.42 * scale, round(scale)
    for detection in sorted(detections, key=lambda detection: detection.score):
        x1, y1, x2, y2 = map(round, detection.box)
        color = get_label_color(detection.label)
        cv2.rectangle(canvas, (x1, y1), (x2, y2), color, round(1.6 * scale))
        text = detection.label.removesuffix("_crack")
        if show_scores:
            text += f" {detection.score:.2f}"
        (width, height), baseline = cv2.getTextSize(text, font, font_scale, thickness)
        x, y = max(0, min(x1, canvas.shape[1] - width - 4)), max(y1, height + baseline + 2)
        cv2.rectangle(canvas, (x, y - height - baseline - 2), (x + width + 4, y), color, cv2.FILLED)
        cv2.putText(
            canvas, text, (x + 2, y - baseline), font, font_scale, (0, 0, 0), thickness, cv2.LINE_AA
        )
    return canvas


def make_image_grid(images: list[np.ndarray], column_count: int = 4) -> np.ndarray:
    """Return `images` in a grid, each at the top left of a cell that fits the largest."""
    cell_height, cell_width = (
        max(image.shape[axis] for image in images) + _GRID_SPACING_PX for axis in (0, 1)
    )
    row_count = -(-len(images) // column_count)
    grid = np.full((row_count * cell_height, column_count * cell_width, 3), 255, np.uint8)
    for index, image in enumerate(images):
        top, left = index // column_count * cell_height, index % column_count * cell_width
        grid[top : top + image.shape[0], left : left + image.shape[1]] = image
    return grid
