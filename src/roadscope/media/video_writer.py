"""Writing H.264 video that common players support."""

from datetime import datetime
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import Colorspace, VideoReformatter

_TIME_BASE = Fraction(1, 90_000)


class VideoWriter:
    """An MP4 encoder with a variable frame rate. The first frame determines the size."""

    def __init__(
        self, path: Path, frame_rate: Fraction, creation_time: datetime | None = None, crf: int = 23
    ) -> None:
        self._container = av.open(str(path.absolute()), "w", format="mp4")
        if creation_time:
            self._container.metadata["creation_time"] = creation_time.isoformat()
        options = {"crf": str(crf), "preset": "veryfast"}
        rate = frame_rate.limit_denominator(1001)
        self._stream = self._container.add_stream("h264", rate, options)
        self._stream.time_base = self._stream.codec_context.time_base = _TIME_BASE
        self._converter = VideoReformatter()
        self._last_pts = -1

    def write_frame(self, pixels: np.ndarray, time_s: float) -> None:
        stream, codec = self._stream, self._stream.codec_context
        if self._last_pts < 0:
            codec.height, codec.width = (length + length % 2 for length in pixels.shape[:2])
            codec.colorspace, codec.color_range = 1, 1  # BT.709, limited range
        frame = self._converter.reformat(
            av.VideoFrame.from_ndarray(pixels, "rgb24"),
            codec.width,
            codec.height,
            "yuv420p",
            dst_colorspace=Colorspace.ITU709,
            dst_color_range="MPEG",
        )
        frame.pts = self._last_pts = max(round(time_s / _TIME_BASE), self._last_pts + 1)
        frame.time_base = _TIME_BASE
        self._container.mux(stream.encode(frame))

    def close(self) -> None:
        if self._last_pts >= 0:
            self._container.mux(self._stream.encode())
        self._container.close()
