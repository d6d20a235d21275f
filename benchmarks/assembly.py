"""Assemble and write a survey of DEFECT_COUNT synthetic potholes in `out`. `scale.py` times it."""

import sys
from pathlib import Path

from roadscope.geometry.camera import Camera
from roadscope.labels import DAMAGE_LABELS, POTHOLE
from roadscope.surveying.assembly import assemble_survey
from roadscope.surveying.reports.writer import write_reports
from roadscope.surveying.storage.store import SurveyFile, write_survey_file
from roadscope.surveying.structures.observations import Frame, GeoPose, Observation, Recording
from roadscope.surveying.structures.options import Rating


def main() -> None:
    defect_count = int(sys.argv[1])
    observations = [Observation(POTHOLE, 0.9, (x, 500, x + 60, 560)) for x in range(100, 1100, 200)]
    frames = [
        Frame(f"{index}.jpg", None, GeoPose(8, 47 + index * 9e-5, 0), observations)
        for index in range(defect_count // len(observations))
    ]
    recording = Recording(Camera((1280, 720), 1.4, 12, 80), frames, is_video=False)
    assembly = assemble_survey([recording], rating=Rating(), model_classes=DAMAGE_LABELS)
    assert len(assembly.survey.defects) == defect_count
    survey_file = SurveyFile(survey=assembly.survey, review=assembly.review)
    write_survey_file(Path("out"), survey_file)
    write_reports(Path("out"), survey_file)


if __name__ == "__main__":
    main()
