"""Correcting boxes that a labeling tool drew without applying the EXIF orientation."""

from dataclasses import replace

from roadscope.boxes import Box, Size
from roadscope.datasets.samples import Annotation, LoadDiagnostics
from roadscope.media.image_file import Photo

UNKNOWN_SIZE = (0, 0)
_NON_IDENTITY_ORIENTATIONS = range(2, 9)
_AMBIGUOUS_REASON = (
    "boxes assumed to be drawn on the upright image, since the labels do not tell; if the "
    "labeling tool ignores the EXIF orientation, remove that tag"
)


def orient_annotations(
    annotations: list[Annotation],
    declared_size: tuple[float, float],
    photo: Photo,
    diagnostics: LoadDiagnostics,
) -> list[Annotation]:
    """Return `annotations` in the coordinates of the upright `photo`.

    The boxes are rotated only if there is evidence that they refer to the stored pixels: either
    `declared_size`, from the label file, is the stored size, or the boxes fit only that size.
    """

    def contains_all_boxes(size: Size) -> bool:
        return all(a.box[2] <= size[0] + 1 and a.box[3] <= size[1] + 1 for a in annotations)

    is_size_valid = declared_size in (photo.size, photo.stored_size)
    if not is_size_valid and 0 not in declared_size:
        diagnostics.add("size field ignored: it differs from the image size", photo.path)
    if photo.orientation not in _NON_IDENTITY_ORIENTATIONS or not annotations:
        return annotations
    if is_size_valid:
        fits_stored_size = declared_size == photo.stored_size
    else:
        fits_stored_size = contains_all_boxes(photo.stored_size) > contains_all_boxes(photo.size)
    sizes_differ = photo.size != photo.stored_size
    if sizes_differ and fits_stored_size:
        diagnostics.add("boxes rotated: they were drawn without the EXIF orientation", photo.path)
        return [replace(a, box=_rotate_box(a.box, photo)) for a in annotations]
    if not (sizes_differ and is_size_valid):
        diagnostics.add(_AMBIGUOUS_REASON, photo.path)
    return annotations


def _rotate_box(box: Box, photo: Photo) -> Box:
    """Apply the orientation of `photo`, one of the transposing values 5 to 8, to `box`."""
    y1, x1, y2, x2 = box
    width, height = photo.size
    if photo.orientation in (6, 7):
        x1, x2 = width - x2, width - x1
    if photo.orientation in (7, 8):
        y1, y2 = height - y2, height - y1
    return x1, y1, x2, y2
