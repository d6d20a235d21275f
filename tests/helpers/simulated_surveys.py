"""Surveying a simulated drive with ground-truth detections, to test the geometry in isolation."""

import csv
from dataclasses import replace
from operator import sub
from types import SimpleNamespace

import roadscope
from roadscope.inference.metadata import ModelInfo
from roadscope.inference.model import Model, Prediction
from roadscope.labels import ASSET_LABELS, DAMAGE_LABELS
from roadscope.simulation.road import TrueDefect
from roadscope.surveying.assembly import assemble_survey
from roadscope.surveying.structures.options import Rating

LENS_PRIORS = {"hfov_deg": 75}
# In the left lane, clear of the damage: two covers and 20 m of the center line.
TRUE_ASSETS = [
    TrueDefect("manhole", along_m=30, across_m=-1.0, length_m=0.7, width_m=0.7),
    TrueDefect("worn_marking", along_m=70, across_m=-0.1, length_m=20, width_m=0.15),
    TrueDefect("manhole", along_m=112, across_m=-0.8, length_m=0.7, width_m=0.7),
]


class GroundTruthModel(Model):
    """A model that returns the true detections of `drive` at the time of each video frame.

    `clip_starts_s` holds the time in the drive at which each clip starts, in processing order.
    """

    def __init__(self, drive, classes=DAMAGE_LABELS):
        info = ModelInfo(classes=classes, input_size=256)
        super().__init__(SimpleNamespace(name="ground-truth", workers=1, info=info), "ground-truth")
        self.drive, self.call_count, self.clip_starts_s = drive, 0, [0.0]
        self._previous_time_s = -1.0

    def predict(self, image, conf=None, masks=False):
        self.call_count += 1
        time_s = image.original.time_s
        if time_s < self._previous_time_s and len(self.clip_starts_s) > 1:
            self.clip_starts_s.pop(0)
        self._previous_time_s = time_s
        detections = self.get_detections(self.clip_starts_s[0] + time_s)
        offset = (0, image.top, 0, image.top)
        return Prediction(
            [replace(d, box=tuple(map(sub, d.box, offset, strict=True))) for d in detections]
        )

    def get_detections(self, time_s):
        return self.drive.get_true_detections(time_s)


def create_asset_model(drive):
    """Return a model that detects the damage of `drive` and `TRUE_ASSETS`."""
    road = replace(drive.road, defects=[*drive.road.defects, *TRUE_ASSETS])
    model = GroundTruthModel(replace(drive, road=road), (*DAMAGE_LABELS, *ASSET_LABELS))
    model.sha256 = "asset-model"
    return model


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def run_survey(simulated_drive, inputs, output_directory, clip_starts_s=(0,), **options):
    """Survey `inputs` with a `GroundTruthModel`, and return the survey and that model."""
    model = GroundTruthModel(simulated_drive.drive)
    model.clip_starts_s = list(clip_starts_s)
    options = {"gps": simulated_drive.gpx, "camera": LENS_PRIORS} | options
    return roadscope.survey(inputs, output_directory, model=model, **options), model


def run_survey_with_assets(simulated_drive, output_directory, model=None, **options):
    options = {"gps": simulated_drive.gpx, "camera": LENS_PRIORS} | options
    model = model or create_asset_model(simulated_drive.drive)
    return roadscope.survey(simulated_drive.video, output_directory, model=model, **options)


def assemble_recordings(*recordings, roads=None, **rating):
    return assemble_survey(
        recordings, rating=Rating(**rating), model_classes=DAMAGE_LABELS, roads=roads
    ).survey
