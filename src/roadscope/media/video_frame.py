"""A decoded video frame, which is scaled and converted to RGB only on request."""

import threading

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from roadscope.boxes import Size
from roadscope.media.resize import resize_image

_PLANAR_420_FORMATS = ("yuv420p", "yuvj420p")
_thread_local = threading.local()


class VideoFrame:
    """An `ImageSource` for one frame. `time_s` is relative to the first frame of the video."""

    def __init__(self, frame: av.VideoFrame, index: int, time_s: float) -> None:
        self._frame, self.index, self.time_s = frame, index, time_s
        self._quarter_turns = round(frame.rotation / 90) % 4
        self.size = self._orient_size((frame.width, frame.height))

    def _orient_size(self, size: Size) -> Size:
        return (size[1], size[0]) if self._quarter_turns % 2 else size

    def read_pixels(self, size: Size | None = None) -> np.ndarray:
        """Return the upright frame at `size`. Scaling the YUV planes first saves conversion."""
        frame, (width, height) = self._frame, self._orient_size(size or self.size)
        if (width, height) != (frame.width, frame.height) and width % 2 == height % 2 == 0:
            frame = _scale_planes(frame, width, height)
        rgb = resize_image(_convert_frame(frame, "rgb24").to_ndarray(), (width, height))
        return np.ascontiguousarray(np.rot90(rgb, self._quarter_turns))


def _convert_frame(frame: av.VideoFrame, pixel_format: str) -> av.VideoFrame:
    # Creating a converter is slower than converting, so cache one per thread, size and format.
    converters = vars(_thread_local).setdefault("converters", {})
    key = (frame.width, frame.height, pixel_format)
    if key not in converters:
        converters[key] = VideoReformatter()
    return converters[key].reformat(frame, format=pixel_format, threads=1)


def _scale_planes(frame: av.VideoFrame, width: int, height: int) -> av.VideoFrame:
    if frame.format.name not in _PLANAR_420_FORMATS:
        frame = _convert_frame(frame, "yuv420p")
    scaled = av.VideoFrame(width, height, frame.format.name)
    scaled.colorspace, scaled.color_range = frame.colorspace, frame.color_range
    for source, target in zip(frame.planes, scaled.planes, strict=True):
        _get_plane_array(target)[:] = resize_image(
            _get_plane_array(source), (target.width, target.height)
        )
    return scaled


def _get_plane_array(plane: av.video.plane.VideoPlane) -> np.ndarray:
    rows = np.frombuffer(memoryview(plane), np.uint8).reshape(-1, plane.line_size)
    return rows[: plane.height, : plane.width]
