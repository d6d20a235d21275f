"""Reading a camera or a network stream in real time. Frames that are not consumed are dropped."""

import re
import sys
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from roadscope.errors import UnreadableInputError

if TYPE_CHECKING:
    from roadscope.media.video_frame import VideoFrame

_LIVE_ADDRESS = re.compile(r"(rtsps?|rtmps?|https?|udp|tcp|srt)://.+|camera:.+|/dev/video\d+", re.I)
_NETWORK_PROTOCOLS = "rtsp,rtsps,rtp,rtmp,rtmps,http,https,tls,udp,tcp,srt,crypto"
_TIMEOUT_S = 10.0


def is_live_source(source: object) -> bool:
    return isinstance(source, str) and bool(_LIVE_ADDRESS.fullmatch(source))


class LiveSource:
    """A camera or a stream at `address`, decoded on a background thread."""

    def __init__(self, address: str) -> None:
        self._address = address
        # The name omits the credentials and the query, which often contain a password.
        self.name = re.sub(r"(?<=://).*@|\?.*", "", address)
        self._latest_frame: VideoFrame | None = None
        self._state_changed = threading.Condition()
        self._is_finished = False
        self._error: UnreadableInputError | None = None

    def read_frames(self, duration_s: float | None = None) -> Iterator[VideoFrame]:
        """Yield the latest frame repeatedly, for `duration_s` or until the stream ends.

        A frame's index counts dropped frames too, and its time is its arrival since the first.
        """
        threading.Thread(target=self._decode_stream, args=(duration_s,), daemon=True).start()
        try:
            while frame := self._wait_for_frame():
                yield frame
        finally:
            self._is_finished = True
        if self._error:
            raise self._error

    def _wait_for_frame(self) -> VideoFrame | None:
        with self._state_changed:
            self._state_changed.wait_for(lambda: self._latest_frame or self._is_finished)
            frame, self._latest_frame = self._latest_frame, None
            return frame

    def _decode_stream(self, duration_s: float | None) -> None:
        import av  # imported here, so that a run on photos does not load FFmpeg

        from roadscope.media.video_frame import VideoFrame

        try:
            with av.open(**self._build_open_arguments(), timeout=_TIMEOUT_S) as container:
                start_s = None
                for index, frame in enumerate(container.decode(video=0)):
                    start_s = start_s or time.monotonic()
                    time_s = time.monotonic() - start_s
                    if self._is_finished or (duration_s and time_s > duration_s):
                        break
                    with self._state_changed:
                        self._latest_frame = VideoFrame(frame, index, time_s)
                        self._state_changed.notify()
        except (av.FFmpegError, ValueError, IndexError) as error:
            # The original error is not chained, because its message contains the full address.
            reason = getattr(error, "strerror", "it has no video")
            self._error = UnreadableInputError(f"it cannot be read ({reason})")
        finally:
            with self._state_changed:
                self._is_finished = True
                self._state_changed.notify()

    def _build_open_arguments(self) -> dict[str, Any]:
        if "://" in self._address:
            options = {"protocol_whitelist": _NETWORK_PROTOCOLS, "analyzeduration": "500000"}
            return {"file": self._address, "options": options | {"rtsp_flags": "prefer_tcp"}}
        device = self._address.removeprefix("camera:")
        if sys.platform == "win32":
            return {"file": f"video={device}", "format": "dshow"}
        if sys.platform == "darwin":
            return {"file": device, "format": "avfoundation", "options": {"framerate": "30"}}
        return {"file": f"/dev/video{device}" if device.isdigit() else device, "format": "v4l2"}
