"""Every value of a stored survey as plain data, for comparison with `released/*.golden.json`.

A dataclass becomes the list of its values, so renaming a field does not change the result.
"""

from contextlib import closing
from dataclasses import astuple, fields, is_dataclass, replace

import numpy as np
import shapely
from pydantic import BaseModel

from roadscope.reviewing.session import ReviewSession
from roadscope.surveying.condition.rating import SegmentRater
from roadscope.surveying.storage.store import read_survey_file
from roadscope.surveying.structures.observations import GeoPose, OdometryPose
from roadscope.surveying.tracking.tracked_defects import measure_defect


def to_plain_data(value):
    if isinstance(value, GeoPose | OdometryPose):
        return [*astuple(value), isinstance(value, GeoPose)]  # the stored flag `located`
    if is_dataclass(value):
        return [to_plain_data(getattr(value, field.name)) for field in fields(value)]
    if isinstance(value, BaseModel):
        return list(value.model_dump().values())
    if isinstance(value, dict):
        return {key: to_plain_data(item) for key, item in value.items()}
    if isinstance(value, shapely.Geometry):
        return shapely.get_coordinates(value).tolist()
    if isinstance(value, list | tuple | np.ndarray):
        return [to_plain_data(item) for item in value]
    return value


def read_opened_values(survey_directory):
    """Return the values that `read_survey_file` reads."""
    survey_file = read_survey_file(survey_directory)
    survey = survey_file.survey
    return to_plain_data(
        {
            "defects": survey.defects,
            "segments": survey.segments,
            "track": survey.track,
            "cameras": survey.cameras,
            "rating": survey.rating,
            "remarks": survey.remarks,
            "simulated": survey.simulated,
            "decisions": survey_file.review.decisions,
            "evidence": survey_file.review.evidence,
        }
    )


def compute_rerated_values(survey_directory):
    """Return each defect measured again, and the layers after a review has rated each segment.

    The review undoes the stored decisions and rejects the first defect. It modifies the survey.
    """
    survey_file = read_survey_file(survey_directory)
    evidence = survey_file.review.evidence
    rater = SegmentRater(evidence, survey_file.survey, survey_file.metadata.settings.model_classes)
    remeasured_defects = []
    for tracked in evidence.tracked_defects:
        remeasured = rater.locate_defect(measure_defect(tracked.passes, evidence))
        rater.add_defect(remeasured)
        # Release 0.5.0 held the crop's cache key in `photo` at this stage.
        photo = evidence.find_crop_key(remeasured)
        remeasured_defects.append(replace(remeasured.defect, photo=photo))
    segments = [rater.rate_segment(segment.id) for segment in survey_file.survey.segments]

    with closing(ReviewSession(survey_directory)) as session:
        while session.state.decisions:
            session.undo_last_step()
        for index, defect in enumerate(tracked.defect for tracked in evidence.tracked_defects):
            verdict = "accepted" if index else "rejected"
            session.record_decision((defect.source, defect.time_s), verdict, defect.id)
    reviewed = read_survey_file(survey_directory).survey
    return to_plain_data(
        {
            "remeasured_defects": remeasured_defects,
            "remeasured_segments": segments,
            "reviewed_defects": reviewed.defects,
            "reviewed_segments": reviewed.segments,
        }
    )
