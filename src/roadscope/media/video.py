"""Decoding video, with the presentation time of each frame."""

import re
from bisect import bisect
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from fractions import Fraction
from itertools import pairwise
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer

from roadscope.errors import UnreadableInputError
from roadscope.media.video_frame import VideoFrame

_TRUNCATION_TOLERANCE_S = 0.5
_TIME_TOLERANCE_S = 1e-3
# A transport stream has no index, so a seek in it may land after the keyframe. Seek this far back.
_SEEK_PREROLL_S = 2
_MAX_REORDER_DELAY_S = 0.5  # from a frame's decoding time to its presentation time
_MIN_CREATION_YEAR = 2005  # an earlier date means that the camera's clock was never set
_MIN_TIME_LAPSE_FACTOR = 1.5
_NO_FRAMES_MESSAGE = "none of its frames can be decoded"


@contextmanager
def open_container(path: Path) -> Iterator[InputContainer]:
    """Open the video at `path`, and convert any FFmpeg error into `UnreadableInputError`."""
    try:
        # A playlist with a video's extension must not cause network access.
        options = {"protocol_whitelist": "file"}
        with av.open(str(path.absolute()), options=options) as container:
            yield container
    except av.FFmpegError as error:
        if path.stat().st_size == 0:
            raise UnreadableInputError("the file is empty") from None
        raise UnreadableInputError(f"it is not a complete video ({error.strerror})") from None


def _find_video_stream(container: InputContainer) -> av.VideoStream:
    for stream in container.streams.video:
        if not stream.disposition & av.stream.Disposition.attached_pic and stream.codec_context:
            return stream
    raise UnreadableInputError("it has no video stream that can be decoded")


def _get_time_base(stream: av.VideoStream) -> Fraction:
    return 1 * stream.time_base if stream.time_base else Fraction(1)


def get_start_time_s(stream: av.VideoStream) -> float:
    return float((stream.start_time or 0) * _get_time_base(stream))


def _get_declared_duration_s(stream: av.VideoStream) -> float:
    """Return the duration in the header of `stream`, or 0 if there is none."""
    # Matroska has only a tag, which holds the end time.
    if match := re.fullmatch(r"(\d+):(\d+):(\d+\.\d+)", stream.metadata.get("DURATION", "")):
        end_s = 3600 * int(match[1]) + 60 * int(match[2]) + float(match[3])
        return end_s - get_start_time_s(stream)
    return float((stream.duration or 0) * _get_time_base(stream))


class _PtsResolver:
    """Assigns presentation timestamps (PTS) to decoded frames.

    With `lacks_pts`, as in AVI, the nth frame gets the decoding timestamp of the nth packet.
    """

    def __init__(self, lacks_pts: bool) -> None:
        self._lacks_pts = lacks_pts
        self._pending_dts: deque[int] = deque()

    def resolve_pts(self, frames: list[av.VideoFrame], packet: av.Packet) -> list[int | None]:
        """Return the PTS, in ticks, of the `frames` that the decoder returned for `packet`."""
        if self._lacks_pts and packet.dts is not None:
            self._pending_dts.append(packet.dts)
        return [self._pending_dts.popleft() if self._pending_dts else frame.pts for frame in frames]


class Video:
    """A video file. The constructor reads only its header.

    `is_timestamp_at_end` is true if `creation_time` is the end of the recording, as on Android.
    `speed_up` is the number of real seconds in one second of video, according to the header.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        with open_container(path) as container:
            stream = _find_video_stream(container)
            rate = stream.average_rate or stream.guessed_rate or 30
            self.frame_rate = Fraction(rate.numerator, rate.denominator)
            self.pixel_count = stream.codec_context.width * stream.codec_context.height
            self._declared_duration_s = _get_declared_duration_s(stream)
            self.duration_s = self._declared_duration_s or (container.duration or 0) / av.time_base
            self.creation_time = _parse_creation_time(container.metadata)
            self._lacks_pts = container.format.name == "avi"  # its timestamps are in decoding order
            self.is_timestamp_at_end = "com.android.version" in container.metadata
            self.speed_up = _parse_speed_up(container.metadata, self.frame_rate)

    def read_frames(
        self, reference_only: bool = False, skip_intervals_s: Sequence[tuple[float, float]] = ()
    ) -> Iterator[VideoFrame]:
        """Yield the frames in order, with times relative to the first.

        `reference_only` skips the frames that no other frame depends on. If the file has a
        keyframe index, most frames inside `skip_intervals_s` are skipped too. Skipped frames are
        not decoded, and do not count in a frame's index.

        A truncated or damaged file raises `UnreadableInputError` after its last readable frame.
        """
        frame_count, damaged_count = 0, 0
        time_s, first_pts_s, end_s = 0.0, None, 0.0
        period_s = float(1 / self.frame_rate)
        resolver = _PtsResolver(self._lacks_pts)
        with open_container(self.path) as container:
            stream = _find_video_stream(container)
            stream.codec_context.thread_type = "AUTO"
            if reference_only and not self._lacks_pts:
                stream.codec_context.skip_frame = "NONREF"
            skip_boundaries = _find_skip_boundaries(stream, skip_intervals_s)
            for packet in container.demux(stream):
                damaged_count += packet.is_corrupt
                if packet.pts is not None:
                    ticks = packet.pts + (packet.duration or 0) - (stream.start_time or 0)
                    end_s = max(end_s, float(ticks * packet.time_base))
                try:
                    is_skipped = packet.dts is not None and bisect(skip_boundaries, packet.dts) % 2
                    decoded = _drain_decoder(stream) if is_skipped else stream.decode(packet)
                except av.InvalidDataError:
                    damaged_count += 1
                    continue
                for frame, pts in zip(decoded, resolver.resolve_pts(decoded, packet), strict=True):
                    if pts is None:
                        pts_s = frame_count * period_s
                    else:
                        pts_s = float(pts * _get_time_base(stream))
                    first_pts_s = pts_s if first_pts_s is None else first_pts_s
                    time_s = pts_s - first_pts_s
                    yield VideoFrame(frame, frame_count, time_s)
                    frame_count += 1
        if frame_count == 0:
            raise UnreadableInputError(_NO_FRAMES_MESSAGE)
        if end_s and end_s + period_s < self._declared_duration_s - _TRUNCATION_TOLERANCE_S:
            raise UnreadableInputError(
                f"it is cut off at {time_s:.1f} s of {self._declared_duration_s:.1f} s; "
                "that part was used"
            )
        if damaged_count:
            raise UnreadableInputError(
                f"{damaged_count} of its frames are damaged; the others were used"
            )

    def read_frame_at(self, time_s: float) -> VideoFrame:
        """Return the frame that `read_frames` yields at `time_s`, or the last frame if none."""
        with open_container(self.path) as container:
            stream = _find_video_stream(container)
            first_frame = next(container.decode(stream), None)
            if first_frame is None or first_frame.pts is None or self._lacks_pts:
                return _find_frame(self.read_frames(), time_s)
            time_base, start_pts = _get_time_base(stream), first_frame.pts
            for preroll_s in (0, _SEEK_PREROLL_S, 8 * _SEEK_PREROLL_S):
                seek_s = time_s + _TIME_TOLERANCE_S - preroll_s
                container.seek(start_pts + int(seek_s / time_base), stream=stream)
                with suppress(UnreadableInputError, av.FFmpegError):
                    frames = self._decode_after_seek(container, stream, start_pts)
                    frame = _find_frame(frames, time_s)
                    if frame.time_s < time_s + _TIME_TOLERANCE_S:
                        return frame
        return _find_frame(self.read_frames(), time_s)

    def sample_frame_pairs(
        self, pair_count: int, evenly: bool = False
    ) -> Iterator[tuple[VideoFrame, VideoFrame]]:
        """Yield about `pair_count` pairs of consecutive frames from the entire video.

        Unless `evenly` is true, the pairs directly follow keyframes, where decoding is cheapest.
        """
        with open_container(self.path) as container, suppress(av.FFmpegError):
            stream = _find_video_stream(container)
            stream.codec_context.thread_type = "SLICE"
            time_base, start_pts = _get_time_base(stream), stream.start_time or 0
            preroll = int(_SEEK_PREROLL_S / time_base) if container.format.name == "mpegts" else 0
            times_by_keyframe = defaultdict(list)
            for time_s in (np.arange(pair_count) + 0.5) * self.duration_s / pair_count:
                container.seek(start_pts + int(time_s / time_base), stream=stream)
                times_by_keyframe[next(container.demux(stream)).pts or start_pts].append(time_s)
            previous_time_s = -1.0
            for keyframe_pts, times_s in times_by_keyframe.items():
                container.seek(keyframe_pts - preroll, stream=stream)
                pairs = pairwise(self._decode_after_seek(container, stream, start_pts))
                for time_s in times_s if evenly and len(times_s) > 1 else [0] * len(times_s):
                    for first, second in pairs:
                        if first.time_s >= time_s and first.time_s > previous_time_s:
                            previous_time_s = first.time_s
                            yield first, second
                            break

    def _decode_after_seek(
        self, container: InputContainer, stream: av.VideoStream, start_pts: int
    ) -> Iterator[VideoFrame]:
        """Yield the frames from the current position, timed from `start_pts`, all with index 0."""
        resolver = _PtsResolver(self._lacks_pts)
        for packet in container.demux(stream):
            decoded = stream.decode(packet)
            for frame, pts in zip(decoded, resolver.resolve_pts(decoded, packet), strict=True):
                yield VideoFrame(frame, 0, float(((pts or 0) - start_pts) * _get_time_base(stream)))


def _find_skip_boundaries(
    stream: av.VideoStream, intervals_s: Sequence[tuple[float, float]]
) -> list[int]:
    """Return the decoding timestamps of each interval's first and last keyframe, in one list."""
    if not intervals_s or "mp4" not in stream.container.format.name:
        return []
    keyframes = np.array([entry.timestamp for entry in stream.index_entries if entry.is_keyframe])
    times_s = (keyframes - (stream.start_time or 0)) * float(_get_time_base(stream))
    boundaries = []
    for start_s, end_s in intervals_s:
        is_after_start = times_s > max(start_s, 0) + _MAX_REORDER_DELAY_S
        inside = keyframes[is_after_start & (times_s < end_s - _MAX_REORDER_DELAY_S)]
        if len(inside) > 1:
            boundaries += [int(inside[0]), int(inside[-1])]
    return boundaries


def _drain_decoder(stream: av.VideoStream) -> list[av.VideoFrame]:
    """Return the decoder's buffered frames, and reset it so that it can resume at any keyframe."""
    flush_packet = av.Packet()
    flush_packet.time_base = _get_time_base(stream)
    frames = stream.decode(flush_packet)
    stream.codec_context.flush_buffers()
    return frames


def _find_frame(frames: Iterator[VideoFrame], time_s: float) -> VideoFrame:
    """Return the first of `frames` at or after `time_s`, or else the last."""
    frame = None
    for frame in frames:
        if frame.time_s > time_s - _TIME_TOLERANCE_S:
            break
    if frame is None:
        raise UnreadableInputError(_NO_FRAMES_MESSAGE)
    return frame


def _parse_speed_up(metadata: dict[str, str], frame_rate: Fraction) -> float:
    """Return the time-lapse factor from the capture rate that Android stores, or else 1."""
    with suppress(KeyError, ValueError, ZeroDivisionError):
        factor = frame_rate / float(metadata["com.android.capture.fps"])
        if factor > _MIN_TIME_LAPSE_FACTOR:
            return factor
    return 1.0


def _parse_creation_time(metadata: dict[str, str]) -> datetime | None:
    text = metadata.get("com.apple.quicktime.creationdate") or metadata.get("creation_time", "")
    try:
        creation_time = datetime.fromisoformat(text)
    except ValueError:
        return None
    if creation_time.year < _MIN_CREATION_YEAR:
        return None
    return creation_time if creation_time.tzinfo else creation_time.replace(tzinfo=UTC)
