"""The images that `detect` writes: masks, and photos and videos with their detections drawn."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, closing
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image

from roadscope.boxes import Detection
from roadscope.detecting.stream import FrameResult
from roadscope.media.drawing import MASK_PALETTE, draw_detections
from roadscope.media.export import read_export_pixels
from roadscope.media.image_file import save_image
from roadscope.media.image_source import ImageSource
from roadscope.utils.files import create_generated_directory, write_atomically

if TYPE_CHECKING:
    from roadscope.media.video_writer import VideoWriter

_LIVE_FRAME_RATE = Fraction(30)


class FrameOutput(NamedTuple):
    result: FrameResult
    mask_file: str | None  # relative to the output directory
    drawn_frame: np.ndarray | None  # (H, W, 3), to be passed to `write_video_frame` in order


class ImageWriter:
    """Writes `masks/` and `drawn/` in `output_directory`.

    The outputs mirror the directory tree of `source_paths`, so that equal file names in different
    directories do not collide. `source_paths` is empty for a live source.
    """

    def __init__(
        self, output_directory: Path, source_paths: Sequence[Path], masks: bool, draw: bool
    ) -> None:
        self.has_masks = masks
        self._output_directory = output_directory
        self._masks_directory = (
            create_generated_directory(output_directory / "masks") if masks else None
        )
        self._drawn_directory = (
            create_generated_directory(output_directory / "drawn") if draw else None
        )
        self._source_root = (
            _find_source_root(source_paths) if source_paths and (masks or draw) else None
        )
        self._video_source: str | None = None
        self._video_writer: VideoWriter | None = None
        self._video_stack = ExitStack()

    def close(self) -> None:
        """Finish the video that is being written, if there is one."""
        self._video_stack.close()
        self._video_writer = None

    def write_images(self, result: FrameResult, image: ImageSource) -> FrameOutput:
        """Write the mask and the drawn photo of `result`. This method is thread-safe.

        A drawn video frame is returned instead of written, because frames must be encoded in order.
        """
        mask_file = drawn_frame = None
        if self._masks_directory and result.mask is not None:
            name_suffix = ".png" if result.frame is None else f"/{result.frame:06d}.png"
            mask_path = self._masks_directory / (self._get_output_name(result) + name_suffix)
            _save_mask(result.mask, mask_path)
            mask_file = mask_path.relative_to(self._output_directory).as_posix()
        if self._drawn_directory:
            # A classifier's top category is drawn as the label of an empty box at the origin.
            captions = [
                Detection(label, probability, (0, 0, 0, 0))
                for label, probability in list(result.categories.items())[:1]
            ]
            drawn_pixels = draw_detections(
                read_export_pixels(image), [*result.detections, *captions], result.mask
            )
            if result.frame is None:
                photo_path = self._drawn_directory / self._get_output_name(result, ".jpg")
                save_image(drawn_pixels, photo_path)
            else:
                drawn_frame = drawn_pixels
        return FrameOutput(result, mask_file, drawn_frame)

    def write_video_frame(self, result: FrameResult, pixels: np.ndarray) -> None:
        """Append `pixels`, of shape (H, W, 3), to the drawn video of `result.source`."""
        assert result.time_s is not None
        if self._video_writer is None or self._video_source != result.source:
            self.close()
            self._video_writer = self._open_video_writer(result)
            self._video_source = result.source
        self._video_writer.write_frame(pixels, result.time_s)

    def _open_video_writer(self, result: FrameResult) -> VideoWriter:
        from roadscope.media.video import Video  # Runs on photos start faster without FFmpeg.
        from roadscope.media.video_writer import VideoWriter

        assert self._drawn_directory
        assert result.source
        video_path = self._drawn_directory / self._get_output_name(result, ".mp4")
        temporary_path = self._video_stack.enter_context(write_atomically(video_path))
        is_live = self._source_root is None
        frame_rate = _LIVE_FRAME_RATE if is_live else Video(Path(result.source)).frame_rate
        return self._video_stack.enter_context(closing(VideoWriter(temporary_path, frame_rate)))

    def _get_output_name(self, result: FrameResult, suffix: str = "") -> str:
        """Return the path of `result.source` relative to the source root, ending in `suffix`."""
        if self._source_root is None:
            return f"live{suffix}"
        name = _normalize_path(Path(result.source or "")).relative_to(self._source_root).as_posix()
        return name if name.lower().endswith(suffix) else name + suffix


def _normalize_path(path: Path) -> Path:
    """Return `path` as an absolute path without `..`.

    A Windows drive becomes the first directory, so that paths on several drives share a root.
    """
    absolute_path = Path(os.path.abspath(path))  # noqa: PTH100 - resolve() would follow symlinks
    return Path(os.sep, absolute_path.drive.strip("\\:"), *absolute_path.parts[1:])


def _find_source_root(source_paths: Sequence[Path]) -> Path:
    """Return the working directory if it contains all `source_paths`, else their common parent."""
    working_directory = _normalize_path(Path())
    parents = {_normalize_path(path.parent) for path in source_paths}
    common_parent = Path(os.path.commonpath(parents))
    return working_directory if common_parent.is_relative_to(working_directory) else common_parent


def _save_mask(mask: np.ndarray, path: Path) -> None:
    image = Image.fromarray(mask)
    image.putpalette(MASK_PALETTE.tobytes())
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, compress_level=1, bits=8)
