"""Surveys of time-lapses, duplicate clips, unusual encodings and truncated files."""

import re
import shutil
from contextlib import closing
from fractions import Fraction

import av
import numpy as np
import pytest

import roadscope
from roadscope.gps.track import Fix, Track
from roadscope.media.video import Video
from roadscope.media.video_writer import VideoWriter
from roadscope.simulation.drive import write_gpx
from roadscope.simulation.ground_truth import compare_to_ground_truth
from roadscope.surveying.ingest.duplicate_clips import find_duplicate_clips

from helpers.simulated_surveys import LENS_PRIORS, GroundTruthModel, run_survey

CAMERA_PRIORS = LENS_PRIORS | {"height_m": 1.5, "pitch_deg": 11}
FRAME_RATE = 15


def render_clip(simulated_drive, path, times_s, downscale_factor=1, has_timestamp=True):
    """Write the drive's images at `times_s` as consecutive frames, and return `path`."""
    path.parent.mkdir(exist_ok=True)
    creation_time = simulated_drive.drive.start_time if has_timestamp else None
    with closing(VideoWriter(path, Fraction(FRAME_RATE), creation_time)) as writer:
        for index, time_s in enumerate(times_s):
            pixels = simulated_drive.renderer.render_frame(time_s)
            pixels = np.ascontiguousarray(pixels[::downscale_factor, ::downscale_factor])
            writer.write_frame(pixels, index / FRAME_RATE)
    return path


def render_time_lapse(simulated_drive, path, speed_up):
    """Return the path of a time-lapse of the drive, and its ground-truth model."""
    drive, model = simulated_drive.drive, GroundTruthModel(simulated_drive.drive)
    model.get_detections = lambda time_s: drive.get_true_detections(time_s * speed_up)
    times_s = np.arange(0, drive.duration_s, speed_up / FRAME_RATE)
    return render_clip(simulated_drive, path, times_s), model


@pytest.mark.slow
@pytest.mark.parametrize("speed_up", [3, 6])
def test_time_lapse_factor_is_estimated_from_track_duration(tmp_path, simulated_drive, speed_up):
    video_path, model = render_time_lapse(simulated_drive, tmp_path / "v.mp4", speed_up)
    result = roadscope.survey(
        video_path, tmp_path / "out", gps=simulated_drive.gpx, camera=CAMERA_PRIORS, model=model
    )
    accuracy = compare_to_ground_truth(result.defects, simulated_drive.drive.road, tolerance_m=1.5)
    assert accuracy.unique_fraction == 1
    assert accuracy.spurious_count == 0
    assert f"time-lapse, {speed_up} times" in " ".join(result.remarks.notes)


@pytest.mark.slow
def test_time_lapse_inside_longer_log_requires_its_factor(tmp_path, simulated_drive):
    video_path, model = render_time_lapse(simulated_drive, tmp_path / "v.mp4", 6)
    fixes = simulated_drive.drive.simulate_fixes()
    write_gpx([fixes[0]._replace(time_s=fixes[0].time_s - 100), *fixes], tmp_path / "day.gpx")
    with pytest.raises(roadscope.RoadscopeError, match=r"time_lapse \(--time-lapse\)"):
        roadscope.survey(video_path, tmp_path / "out", model=model)
    result = roadscope.survey(
        video_path, tmp_path / "out", camera=CAMERA_PRIORS, model=model, time_lapse=6
    )
    accuracy = compare_to_ground_truth(result.defects, simulated_drive.drive.road, tolerance_m=1.5)
    assert accuracy.unique_fraction == 1


def test_time_lapse_factor_is_read_from_embedded_utc_times():
    fixes = [Fix(time_s, lon=8, lat=47 + 0.003 * time_s) for time_s in range(10)]  # 330 m apart
    track = Track.from_video(fixes, [(fix.time_s, 1e9 + 30 * fix.time_s) for fix in fixes])
    assert track.speed_up == 30
    assert track.times_s[-1] == 270
    assert track.video_start_utc_s == 1e9


@pytest.mark.slow
def test_rear_clip_and_preview_do_not_change_survey(tmp_path, simulated_drive):
    card_directory, times_s = tmp_path / "card", np.arange(90) / FRAME_RATE
    render_clip(simulated_drive, card_directory / "20260504_093000_NR.mp4", times_s[::-1])
    render_clip(simulated_drive, card_directory / "preview.mp4", times_s, downscale_factor=2)
    front_path = shutil.copy(simulated_drive.clips[0], card_directory / "20260504_093000_NF.mp4")
    actual, _ = run_survey(simulated_drive, card_directory, tmp_path / "a")
    expected, _ = run_survey(simulated_drive, front_path, tmp_path / "b")
    assert actual.defects == expected.defects
    assert actual.segments == expected.segments
    assert not actual.remarks.skipped


@pytest.mark.slow
@pytest.mark.parametrize(
    ("primary_name", "other_name", "has_timestamp", "is_duplicate"),
    [
        ("2026_0504_093000_001F.MP4", "2026_0504_093000_002R.MP4", True, True),
        ("Front/NO000001F.MP4", "Back/NO000001B.MP4", True, True),
        ("trip-front.mp4", "trip-rear.mp4", False, True),
        ("road_a.mp4", "road_b.mp4", False, False),
        ("a/drive.mp4", "b/drive.mp4", False, False),
        ("high_st.mp4", "high_st_back.mp4", False, False),
        ("part_a.mp4", "part_b.mp4", True, False),
        ("20260504_093000_00001_N_A.MP4", "20260504_093000_00001_N_C.MP4", True, True),
        ("GH010042.MP4", "GH020042.MP4", True, False),
    ],
)
def test_secondary_camera_is_identified_by_file_name(
    tmp_path, simulated_drive, primary_name, other_name, has_timestamp, is_duplicate
):
    primary_path, other_path = (
        render_clip(simulated_drive, tmp_path / name, times_s, has_timestamp=has_timestamp)
        for name, times_s in ((primary_name, [0, 1]), (other_name, [3, 4]))
    )
    expected = {other_path: primary_path} if is_duplicate else {}
    assert find_duplicate_clips([Video(other_path), Video(primary_path)]) == expected


@pytest.mark.slow
def test_10_bit_hevc_with_cover_art_and_latin_1_title_is_decoded(tmp_path, simulated_drive):
    path, pixels = tmp_path / "v.mp4", simulated_drive.renderer.render_frame(2)
    with av.open(path, "w") as container:
        container.metadata["title"] = "Stra#e"
        cover = container.add_stream("mjpeg", 1, width=64, height=64, pix_fmt="yuvj420p")
        cover.disposition = av.stream.Disposition.attached_pic
        options = {"x265-params": "log-level=none", "crf": "12", "preset": "ultrafast"}
        video = container.add_stream(
            "hevc", 10, options, width=640, height=360, pix_fmt="yuv420p10le"
        )
        for stream, image in ((cover, pixels[:64, :64].copy()), (video, pixels), (video, pixels)):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        container.mux([*cover.encode(), *video.encode()])
    path.write_bytes(path.read_bytes().replace(b"Stra#e", b"Stra\xdfe"))
    first_frame, _ = Video(path).read_frames()
    assert np.abs(first_frame.read_pixels((320, 180)).astype(int) - pixels[::2, ::2]).mean() < 5


@pytest.mark.slow
def test_variable_frame_rate_with_nonzero_start_time_is_surveyed(tmp_path, simulated_drive):
    drive, path = simulated_drive.drive, tmp_path / "v.mp4"
    times_s = np.cumsum([0, *np.random.default_rng(0).uniform(0.03, 0.12, 300)])
    with closing(VideoWriter(path, Fraction(FRAME_RATE), drive.start_time)) as writer:
        for time_s in times_s[times_s < drive.duration_s]:
            writer.write_frame(simulated_drive.renderer.render_frame(time_s), 40 + time_s)
    result, _ = run_survey(simulated_drive, path, tmp_path / "out")
    accuracy = compare_to_ground_truth(result.defects, drive.road, tolerance_m=1)
    assert accuracy.unique_fraction == 1
    assert accuracy.spurious_count == 0


@pytest.mark.slow
def test_truncated_clip_is_used_in_part_and_in_full_after_repair(tmp_path, simulated_drive):
    path = tmp_path / "v.mp4"
    with (
        av.open(simulated_drive.video) as source,
        av.open(path, "w", options={"movflags": "faststart"}) as target,
    ):
        target.metadata.update(source.metadata)
        stream = target.add_stream_from_template(source.streams.video[0])
        for packet in source.demux(video=0):
            if packet.dts is not None:
                packet.stream = stream
                target.mux(packet)
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2])
    truncated, _ = run_survey(simulated_drive, path, tmp_path / "out")
    assert "cut off" in truncated.remarks.skipped[0].reason
    path.write_bytes(content)
    repaired, _ = run_survey(simulated_drive, path, tmp_path / "out")
    assert 0 < len(truncated.defects) < len(repaired.defects)
    assert not repaired.remarks.skipped


@pytest.mark.slow
def test_table_created_by_user_is_not_overwritten(tmp_path, simulated_drive, survey_directory):
    for path in (tmp_path / "defects.csv", survey_directory / "survey.xlsx"):
        path.write_text("user data")
        expected_message = re.escape(f"{path.name} is not from an earlier run")
        with pytest.raises(roadscope.RoadscopeError, match=expected_message):
            run_survey(simulated_drive, simulated_drive.video, path.parent, formats=["xlsx"])
        assert path.read_text() == "user data"
