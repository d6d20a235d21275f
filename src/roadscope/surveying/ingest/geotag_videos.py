"""Assigning each clip a trajectory and a start time."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from roadscope.calibration.optical_flow import to_small_gray, track_grid
from roadscope.errors import RoadscopeError, SkippedInput
from roadscope.gps.track import Track, TrackClock
from roadscope.gps.trajectory import Trajectory
from roadscope.media.video import Video
from roadscope.surveying.ingest.clock_sync import (
    CameraTimestamp,
    FlowSpeeds,
    is_time_zone_offset,
    resolve_clock_offset,
)
from roadscope.surveying.ingest.sources import VideoInput
from roadscope.surveying.ingest.time_lapse import (
    DURATION_TOLERANCE_S,
    resolve_speed_up,
    scale_track_to_real_time,
)
from roadscope.surveying.ingest.timestamps import read_camera_timestamp
from roadscope.surveying.ingest.track_finder import TrackFinder
from roadscope.surveying.structures.diagnostics import Diagnostics
from roadscope.surveying.structures.options import ClockOptions, TimestampAnchor

_GOPRO_CHAPTER_NAME = re.compile(r"G[HXP]\d{6}", re.I)
_MAX_SAME_DAY_LAG_S = 15 * 3600  # more than any time zone differs from UTC
_MAX_FLOW_CLIPS = 5  # optical flow is measured only in the first clips
_FLOW_PAIR_COUNT = 40
_MIN_FLOW_POINTS = 21


class _TrackGroup(NamedTuple):
    """A track and the clips that use it."""

    track: Track
    clips: list[VideoInput]
    is_sidecar: bool


def geotag_videos(
    videos: Sequence[Video],
    explicit_track: Track | None,
    clock_options: ClockOptions,
    diagnostics: Diagnostics,
) -> list[VideoInput]:
    """Return the clips in recording order, on `explicit_track` or else on their own tracks.

    Raises `RoadscopeError` if there are tracks and none of them can be synchronized.
    """
    clips = [
        VideoInput(video, speed_up=clock_options.time_lapse or video.speed_up) for video in videos
    ]
    if len(timestamps := _read_timestamps(clips)) == len(clips):
        for clip, timestamp in zip(clips, timestamps, strict=True):
            clip.start_s = timestamp.likely_start_s
    clips = _sort_by_start_time(clips)
    groups = _group_by_track(clips, explicit_track, diagnostics)
    failures = []
    for group in groups:
        diagnostics.dropped_fixes += group.track.dropped_count
        try:
            if not clock_options.time_lapse:
                is_dedicated_track = group.is_sidecar or group.track is explicit_track
                group.clips[0].speed_up = resolve_speed_up(
                    group.clips, group.track, is_dedicated_track, clock_options
                )
            starts_s = _resolve_start_times_s(group, clips, clock_options, diagnostics)
            _assign_trajectories(group, starts_s, diagnostics)
        except RoadscopeError as error:
            source = f"the GPS track of {group.clips[0].video.path}"
            failures.append(SkippedInput(source, str(error)))
    if failures and len(failures) == len(groups):
        raise RoadscopeError(f"Cannot use {failures[0].source}. {failures[0].reason}")
    diagnostics.skipped += failures
    for speed_up in sorted({round(clip.speed_up, 1) for clip in clips} - {1}):
        diagnostics.notes.append(
            f"Video was treated as a time-lapse, {speed_up:g} times real time."
        )
    # GPS time shows more reliably than the camera's clock which clips are consecutive.
    if len(groups) == len(clips) and all(group.track.video_start_utc_s for group in groups):
        for group in groups:
            group.clips[0].start_s = group.track.video_start_utc_s
    return _sort_by_start_time(clips)


def _sort_by_start_time(clips: list[VideoInput]) -> list[VideoInput]:
    """Return `clips` in recording order, or unchanged if any start time is unknown."""
    has_start_times = all(clip.start_s is not None for clip in clips)
    return sorted(clips, key=lambda clip: clip.start_s or 0) if has_start_times else clips


def _group_by_track(
    clips: list[VideoInput], explicit_track: Track | None, diagnostics: Diagnostics
) -> list[_TrackGroup]:
    finder = TrackFinder(diagnostics)
    groups: dict[int, _TrackGroup] = {}
    for clip in clips:
        if track := explicit_track or finder.find_track(clip.video.path):
            group = groups.setdefault(id(track), _TrackGroup(track, [], finder.is_sidecar(track)))
            group.clips.append(clip)
    return list(groups.values())


def _resolve_start_times_s(
    group: _TrackGroup,
    all_clips: list[VideoInput],
    clock_options: ClockOptions,
    diagnostics: Diagnostics,
) -> list[float]:
    """Return the time of the first frame of each clip in `group`, on the clock of its track."""
    track, clips = group.track, group.clips
    if group.is_sidecar and not clock_options.video_start and _has_clock_drift(clips, track):
        diagnostics.notes.append("The camera's clock has drifted, so the sidecar's time was used.")
        return _compute_consecutive_starts_s(clips, track.times_s[0])
    if track.clock == TrackClock.VIDEO:
        return _compute_consecutive_starts_s(clips, 0)
    timestamps = _read_timestamps(clips)
    if clock_options.start_utc_s:
        starts_s = _compute_shifted_starts_s(all_clips, clock_options.start_utc_s)
        clock_options = ClockOptions(clock_marks=TimestampAnchor.START, utc_offset=0)
        timestamps = [CameraTimestamp(starts_s[id(clip)], clip.real_duration_s) for clip in clips]
    elif len(timestamps) < len(clips):
        if not _has_same_duration(clips, track):
            raise RoadscopeError(
                "The video has no timestamp, and the track has a different duration. Pass the "
                "time of the first frame as video_start (--video-start)."
            )
        diagnostics.notes.append(
            "The video has no timestamp, and was aligned with a track of the same duration."
        )
        return _compute_consecutive_starts_s(clips, track.times_s[0])
    timestamps = [
        replace(timestamp, anchor=clock_options.clock_marks or timestamp.anchor)
        for timestamp in timestamps
    ]
    hypothesis = resolve_clock_offset(
        timestamps, track, clock_options, partial(_measure_flow_speeds, clips)
    )
    diagnostics.notes.append(
        f"The camera's clock was read as UTC{hypothesis.utc_offset_h:+g}, with the timestamp at "
        f"the {timestamps[0].anchor or hypothesis.anchor} of each clip."
    )
    return [hypothesis.compute_start_s(timestamp, track) for timestamp in timestamps]


def _assign_trajectories(
    group: _TrackGroup, starts_s: list[float], diagnostics: Diagnostics
) -> None:
    track = scale_track_to_real_time(group.track, group.clips)
    for clip, start_s in zip(group.clips, starts_s, strict=True):
        clip.trajectory = Trajectory(track, start_s, clip.video.duration_s, clip.speed_up) or None
        if track.clock == TrackClock.UTC:
            clip.start_s = start_s
    if not any(clip.trajectory for clip in group.clips):
        raise RoadscopeError(
            "It has no fixes during the video, or only fixes that are more than 30 s apart."
        )
    diagnostics.notes += [
        f"{clip.video.path} lies outside its GPS track."
        for clip in group.clips
        if not clip.trajectory
    ]


def _has_same_duration(clips: list[VideoInput], track: Track) -> bool:
    recorded_s = sum(clip.real_duration_s for clip in clips)
    return abs(np.ptp(track.times_s) - recorded_s) <= DURATION_TOLERANCE_S


def _has_clock_drift(clips: list[VideoInput], track: Track) -> bool:
    """Return whether `track` has the duration of `clips`, but no time zone explains their lag.

    Such a sidecar gives the start time more reliably than the camera's clock.
    """
    if track.clock == TrackClock.VIDEO or not _has_same_duration(clips, track):
        return False
    if not (timestamps := _read_timestamps(clips)):
        return False
    lag_s = timestamps[0].clock_s - track.times_s[0]
    is_clock_correct = any(
        is_time_zone_offset(lag_s - anchor_offset_s, DURATION_TOLERANCE_S)
        for anchor_offset_s in (0, clips[0].real_duration_s)
    )
    is_same_day = track.clock == TrackClock.TIME_OF_DAY or abs(lag_s) < _MAX_SAME_DAY_LAG_S
    return not is_clock_correct and is_same_day


def _compute_consecutive_starts_s(clips: list[VideoInput], first_start_s: float) -> list[float]:
    """Return the start times of `clips` if each begins when the previous one ends."""
    return np.cumsum([first_start_s, *(clip.real_duration_s for clip in clips[:-1])]).tolist()


def _compute_shifted_starts_s(clips: list[VideoInput], first_start_s: float) -> dict[int, float]:
    """Return each clip's start time by `id(clip)`, if the first starts at `first_start_s`.

    The intervals between the timestamps are preserved. Without timestamps, clips are consecutive.
    """
    offsets_s = _compute_consecutive_starts_s(clips, 0)
    if len(timestamps := _read_timestamps(clips)) == len(clips):
        offsets_s = [timestamp.likely_start_s for timestamp in timestamps]
    return {
        id(clip): first_start_s + offset_s - offsets_s[0]
        for clip, offset_s in zip(clips, offsets_s, strict=True)
    }


def _read_timestamps(clips: list[VideoInput]) -> list[CameraTimestamp]:
    """Return the timestamps of the clips that have one."""
    timestamps: list[CameraTimestamp] = []
    for previous, clip in zip([None, *clips], clips, strict=False):
        if timestamp := read_camera_timestamp(clip.video, clip.speed_up):
            # A GoPro stores the start time of the first chapter in every chapter.
            is_repeated = previous and previous.video.creation_time == clip.video.creation_time
            if is_repeated and timestamps and _GOPRO_CHAPTER_NAME.fullmatch(clip.video.path.stem):
                previous_end_s = timestamps[-1].clock_s + timestamps[-1].duration_s
                timestamp = replace(timestamp, clock_s=previous_end_s)
            timestamps.append(timestamp)
    return timestamps


def _measure_flow_speeds(clips: list[VideoInput]) -> list[FlowSpeeds]:
    clip_speeds = []
    for clip_index, clip in enumerate(clips):
        samples = []
        if clip_index < _MAX_FLOW_CLIPS:
            for first, second in clip.video.sample_frame_pairs(_FLOW_PAIR_COUNT, evenly=True):
                width = first.size[0]
                flow = track_grid(to_small_gray(first), to_small_gray(second), width)
                if len(flow.start_points) >= _MIN_FLOW_POINTS:
                    samples.append((first.time_s, np.quantile(flow.magnitudes, 0.75) / width))
        times_s, speeds = np.reshape(samples, (-1, 2)).T
        clip_speeds.append(FlowSpeeds(times_s * clip.speed_up, speeds))
    return clip_speeds
