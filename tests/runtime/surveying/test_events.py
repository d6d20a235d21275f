"""Hazards are recorded as events in time, without an extent on the road."""

from contextlib import closing
from fractions import Fraction

import pytest

import roadscope
from roadscope.boxes import Detection
from roadscope.labels import HAZARD_LABELS
from roadscope.media.video_writer import VideoWriter

from helpers.simulated_surveys import LENS_PRIORS, GroundTruthModel


class HazardModel(GroundTruthModel):
    """Detects a person from 1 s to 4 s with a brief occlusion, another from 9 s, and a fire."""

    def __init__(self, drive):
        super().__init__(drive)
        self.info = self.info.model_copy(update={"classes": HAZARD_LABELS})

    def get_detections(self, time_s):
        left = 40 + 60 * (time_s % 8)
        is_person_visible = (1 <= time_s <= 4 and not 2 < time_s < 2.7) or 9 <= time_s <= 11
        people = [Detection("person", 0.8, (left, 100, left + 40, 220))] * is_person_visible
        return people + [Detection("fire", 0.7, (500, 60, 560, 130))] * (time_s >= 3)


@pytest.mark.slow
@pytest.mark.parametrize("is_fixed_camera", [True, False])
def test_each_event_is_one_record_with_a_start_an_end_and_no_size(
    tmp_path, simulated_drive, is_fixed_camera
):
    video, options = simulated_drive.video, {"gps": simulated_drive.gpx, "camera": LENS_PRIORS}
    if is_fixed_camera:
        video, options, pixels = (
            tmp_path / "junction.mp4",
            {},
            simulated_drive.renderer.render_frame(0),
        )
        with closing(VideoWriter(video, Fraction(10))) as writer:
            for index in range(120):
                writer.write_frame(pixels, index / 10)
    result = roadscope.survey(
        video, tmp_path / "out", model=HazardModel(simulated_drive.drive), **options
    )
    assert [d.label for d in result.defects] == ["person", "fire", "person"]
    first, fire, second = result.defects
    times_s = (first.start_s, first.end_s, fire.start_s, second.start_s, second.end_s)
    assert times_s == pytest.approx((1, 4, 3, 9, 11), abs=0.45)
    for event in result.defects:
        assert event.length_m is None
        assert event.area_m2 is None
        assert (event.lat is None) == is_fixed_camera
        assert (tmp_path / "out" / event.photo).exists()
    assert {segment.condition for segment in result.segments} <= {"unsurveyed"}
