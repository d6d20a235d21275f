"""Synchronizing clips and photos with GPS tracks."""

import shutil
from dataclasses import replace
from datetime import timedelta

import av
import pytest
from PIL import Image
from PIL.ExifTags import IFD, Base

from roadscope import RoadscopeError
from roadscope.gps.track import Fix, Track, TrackClock
from roadscope.media.video import Video
from roadscope.simulation.drive import write_gpx
from roadscope.surveying.ingest.clock_sync import (
    CameraTimestamp,
    ClockHypothesis,
    resolve_clock_offset,
)
from roadscope.surveying.ingest.geotag_photos import geotag_photos, open_photo_inputs
from roadscope.surveying.ingest.geotag_videos import geotag_videos
from roadscope.surveying.ingest.inputs import load_inputs
from roadscope.surveying.structures.diagnostics import Diagnostics
from roadscope.surveying.structures.options import ClockOptions, TimestampAnchor

NOON_S = 1_779_624_000  # 2026-05-24 12:00 UTC


def create_track(duration_s, lon=8):
    """Return a northbound track that starts at `NOON_S`."""
    times_s = range(0, duration_s + 1, 2)
    return Track.from_fixes(Fix(NOON_S + t, lon=lon, lat=47 + t * 1e-5) for t in times_s)


def create_padded_track(drive, padding_s):
    """Return the drive's track, with `padding_s` at constant speed before and after it."""
    fixes = drive.simulate_fixes()
    first, last, offsets_s = fixes[0], fixes[-1], range(1, padding_s)
    before = [Fix(first.time_s - t, lon=first.lon, lat=first.lat - 8e-5 * t) for t in offsets_s]
    after = [Fix(last.time_s + t, lon=last.lon, lat=last.lat + 8e-5 * t) for t in offsets_s]
    return Track.from_fixes(before + fixes + after)


def write_delayed_gpx(drive, day_count, path):
    delayed_drive = replace(drive, start_time=drive.start_time + timedelta(days=day_count))
    write_gpx(delayed_drive.simulate_fixes(), path)


def remux_video(source_path, target_path, creation_time):
    with av.open(source_path) as source, av.open(target_path, "w") as target:
        if creation_time:
            target.metadata["creation_time"] = creation_time.isoformat()
        stream = target.add_stream_from_template(source.streams.video[0])
        for packet in source.demux(video=0):
            if packet.dts is not None:
                packet.stream = stream
                target.mux(packet)
    return Video(target_path)


def write_photo(path, exif_time):
    exif = Image.Exif()
    exif[IFD.Exif] = {Base.DateTimeOriginal: exif_time}
    Image.new("RGB", (32, 32)).save(path, exif=exif)
    return path


def compute_start_error_s(video, track, drive, **clock_options):
    (clip,) = geotag_videos([video], track, ClockOptions(**clock_options), Diagnostics())
    return clip.start_s - drive.start_time.timestamp()


@pytest.mark.parametrize(
    ("lag_s", "lon", "expected"),
    [
        (5, 8, ClockHypothesis(0, TimestampAnchor.START)),
        (2 * 3600 + 5, 8, ClockHypothesis(2, TimestampAnchor.START)),
        (-7 * 3600 + 65, 8, ClockHypothesis(-7, TimestampAnchor.END)),
        (5.5 * 3600 + 5, 77, ClockHypothesis(5.5, TimestampAnchor.START)),
    ],
)
def test_only_fitting_hypothesis_is_selected(lag_s, lon, expected):
    timestamps = [CameraTimestamp(NOON_S + lag_s, 60)]
    assert resolve_clock_offset(timestamps, create_track(70, lon), ClockOptions()) == expected


def test_ambiguous_time_zone_requires_utc_offset():
    timestamps, track = [CameraTimestamp(NOON_S + 7500, 60)], create_track(3 * 3600)
    expected_message = r"(?s)14:05:00.*12:00:00.*utc_offset \(--utc-offset\): 0, 1, 2"
    with pytest.raises(RoadscopeError, match=expected_message):
        resolve_clock_offset(timestamps, track, ClockOptions())
    hypothesis = resolve_clock_offset(timestamps, track, ClockOptions(utc_offset=2))
    assert hypothesis == ClockHypothesis(2, TimestampAnchor.START)


def test_hour_long_clip_is_not_read_as_end_timestamp_in_next_zone():
    timestamps = [CameraTimestamp(NOON_S, 3600)]
    hypothesis = resolve_clock_offset(timestamps, create_track(3600), ClockOptions())
    assert hypothesis == ClockHypothesis(0, TimestampAnchor.START)


def test_track_from_another_day_is_rejected():
    timestamps = [CameraTimestamp(NOON_S + 2 * 86400, 60)]
    expected_message = r"(?s)2026-05-26.*2026-05-24.*video_start \(--video-start\)"
    with pytest.raises(RoadscopeError, match=expected_message):
        resolve_clock_offset(timestamps, create_track(70), ClockOptions())


def test_distant_time_zone_is_accepted_only_where_it_is_local():
    timestamps = [CameraTimestamp(NOON_S + 14 * 3600 + 600, 60)]
    with pytest.raises(RoadscopeError, match=r"(?s)UTC\+14, which is not.*--utc-offset 14"):
        resolve_clock_offset(timestamps, create_track(2700), ClockOptions())
    hypothesis = resolve_clock_offset(timestamps, create_track(2700, lon=-157), ClockOptions())
    assert hypothesis.utc_offset_h == 14


@pytest.mark.slow
def test_optical_flow_resolves_zone_and_end_timestamp_in_long_log(tmp_path, simulated_drive):
    drive, duration_s = simulated_drive.drive, Video(simulated_drive.video).duration_s
    end_time = drive.start_time + timedelta(hours=1, seconds=duration_s)
    video = remux_video(simulated_drive.video, tmp_path / "v.mp4", end_time)
    assert abs(compute_start_error_s(video, create_padded_track(drive, 4000), drive)) < 1


@pytest.mark.slow
def test_filename_time_reveals_end_timestamp(tmp_path, simulated_drive):
    drive = simulated_drive.drive
    end_time = drive.start_time + timedelta(seconds=6)
    video = remux_video(simulated_drive.clips[0], tmp_path / "VID_20260504_113000.mp4", end_time)
    assert abs(compute_start_error_s(video, create_padded_track(drive, 100), drive)) < 1


@pytest.mark.slow
def test_undated_video_requires_video_start_unless_durations_match(tmp_path, simulated_drive):
    drive = simulated_drive.drive
    video = remux_video(simulated_drive.video, tmp_path / "v.mp4", None)
    assert compute_start_error_s(video, Track.from_fixes(drive.simulate_fixes()), drive) == 0
    longer_track = create_padded_track(drive, 100)
    with pytest.raises(RoadscopeError, match=r"video_start \(--video-start\)"):
        compute_start_error_s(video, longer_track, drive)
    video_start = "2026-05-04T11:30:00+02:00"
    assert compute_start_error_s(video, longer_track, drive, video_start=video_start) == 0


@pytest.mark.slow
@pytest.mark.parametrize("track_name", ["V.GPX", "the whole day.gpx"])
def test_track_in_video_directory_is_found(tmp_path, simulated_drive, track_name):
    shutil.copy(simulated_drive.video, tmp_path / "v.mp4")
    shutil.copy(simulated_drive.gpx, tmp_path / track_name)
    assert compute_start_error_s(Video(tmp_path / "v.mp4"), None, simulated_drive.drive) == 0


@pytest.mark.slow
def test_sidecar_from_another_day_is_rejected(tmp_path, simulated_drive):
    shutil.copy(simulated_drive.video, tmp_path / "v.mp4")
    write_delayed_gpx(simulated_drive.drive, 3, tmp_path / "v.gpx")
    with pytest.raises(RoadscopeError, match="does not overlap the GPS track"):
        compute_start_error_s(Video(tmp_path / "v.mp4"), None, simulated_drive.drive)


@pytest.mark.slow
@pytest.mark.parametrize("drift_s", [6, 7500])
def test_clock_drift_is_corrected_and_mismatched_sidecar_is_skipped(
    tmp_path, simulated_drive, drift_s
):
    start_time, diagnostics = simulated_drive.drive.start_time, Diagnostics()
    videos = []
    for stem, lag in (("a", timedelta(seconds=drift_s)), ("b", timedelta(days=3))):
        shutil.copy(simulated_drive.gpx, tmp_path / f"{stem}.gpx")
        videos.append(
            remux_video(simulated_drive.video, tmp_path / f"{stem}.mp4", start_time + lag)
        )
    drifted, mismatched = geotag_videos(videos, None, ClockOptions(), diagnostics)
    assert drifted.start_s == start_time.timestamp()
    assert mismatched.trajectory is None
    assert "b.mp4" in diagnostics.skipped[0].source


@pytest.mark.slow
def test_logs_in_video_directory_are_merged(tmp_path, simulated_drive):
    shutil.copy(simulated_drive.video, tmp_path / "v.mp4")
    shutil.copy(simulated_drive.gpx, tmp_path / "monday.gpx")
    write_delayed_gpx(simulated_drive.drive, 1, tmp_path / "tuesday.gpx")
    assert compute_start_error_s(Video(tmp_path / "v.mp4"), None, simulated_drive.drive) == 0


@pytest.mark.parametrize(
    ("exif_time", "clock_options"),
    [
        ("2026:05:24 14:00:30", {}),
        ("2001:01:01 00:00:00", {"video_start": "2026-05-24T14:00:30", "utc_offset": 2}),
    ],
)
def test_photo_with_only_a_time_is_geotagged_from_track(tmp_path, exif_time, clock_options):
    photos = open_photo_inputs({write_photo(tmp_path / "a.jpg", exif_time): ""}, Diagnostics())
    (geotagged,) = geotag_photos(photos, create_track(600), ClockOptions(**clock_options))
    assert geotagged.tags.lon_lat == pytest.approx((8, 47.0003), abs=1e-6)


@pytest.mark.slow
def test_photo_from_another_day_does_not_block_videos(tmp_path, simulated_drive):
    paths = [simulated_drive.video, write_photo(tmp_path / "a.jpg", "2025:01:01 12:00:00")]
    diagnostics = Diagnostics()
    inputs = load_inputs(paths, simulated_drive.gpx, ClockOptions(), diagnostics)
    assert inputs.clips[0].trajectory
    assert inputs.photos[0].tags.lon_lat is None
    assert "photos" in diagnostics.skipped[0].source


@pytest.mark.slow
def test_time_lapse_subtitles_are_in_video_time(simulated_drive):
    fixes = [Fix(time_s, lon=8, lat=47 + 2e-4 * time_s) for time_s in range(7)]
    videos, track = [Video(simulated_drive.clips[0])], Track.from_fixes(fixes, TrackClock.VIDEO)
    (clip,) = geotag_videos(videos, track, ClockOptions(time_lapse=5), Diagnostics())
    assert clip.trajectory.get_position(4).lat == pytest.approx(47.0008, abs=1e-6)
