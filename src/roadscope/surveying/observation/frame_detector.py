"""Processing one frame: the quality check, inference, and a crop of each confident detection."""

from dataclasses import dataclass, field, replace

import numpy as np

from roadscope.boxes import Size
from roadscope.errors import RoadscopeError
from roadscope.geometry.camera import Camera
from roadscope.inference.model import Model
from roadscope.inference.preprocess import compute_resized_size
from roadscope.labels import is_event
from roadscope.media.crops import encode_crop
from roadscope.media.export import read_export_pixels
from roadscope.media.image_source import ImageSource
from roadscope.media.resize import resize_image
from roadscope.surveying.manholes import suppress_confused_detections
from roadscope.surveying.observation.cache import CropStore, DetectorIdentity
from roadscope.surveying.observation.frame_quality import get_rejection_reason
from roadscope.surveying.structures.observations import Frame, Observation, Pose

_CONFIRMATION_FRACTION = 0.6  # of a class's threshold: the score that can confirm a detection
_HORIZON_MARGIN_DEG = 2.0  # included above the horizon, for crests and for errors in the pitch
_MAX_SKY_FRACTION = 0.5  # of the image height


@dataclass(frozen=True)
class FrameDetections:
    """A processed frame with its crops. The frame's `source` is empty, as it is in the cache."""

    frame: Frame
    crops: dict[int, bytes] = field(default_factory=dict)  # JPEG data by observation index

    def store_crops(self, crop_store: CropStore, entry_key: str, frame_index: int) -> Frame:
        """Add the crops to `crop_store`, and return the frame with their keys."""
        observations = list(self.frame.observations)
        for index, jpeg in self.crops.items():
            crop_key = crop_store.add_crop(entry_key, f"{frame_index}.{index}", jpeg)
            observations[index] = replace(observations[index], crop_key=crop_key)
        return replace(self.frame, observations=observations)


class _RoadRegion:
    """The rows of `image` from about `top` down, resized so that they fill the model's input."""

    def __init__(self, image: ImageSource, top: float, model: Model) -> None:
        width, height = image.size
        input_width, input_height = compute_resized_size((width, round(height - top)), model.info)
        full_height = 2 * round(input_height * height / (height - top) / 2)
        self.original = image
        self.full_pixels = image.read_pixels((input_width, full_height))
        self.top = round(height * (1 - input_height / full_height))  # in rows of `image`
        self.size = (width, height - self.top)
        self._pixels = self.full_pixels[full_height - input_height :]

    def read_pixels(self, size: Size | None = None) -> np.ndarray:
        return resize_image(self._pixels, size or self.size)


class FrameDetector:
    """Runs `model` on survey frames. `conf`, if given, replaces every class's score threshold."""

    def __init__(self, model: Model, conf: float | None) -> None:
        info = model.info
        if info.task != "detect" or info.inputs != "photo":
            raise RoadscopeError(
                f"A survey needs a detector of photos, but model has task '{info.task}' and inputs "
                f"'{info.inputs}'. `detect` runs any model."
            )
        self.model, self.conf = model, conf
        self.thresholds = {
            label: threshold if conf is None else conf
            for label, threshold in zip(info.classes, info.get_class_thresholds(), strict=True)
        }
        self.identity: DetectorIdentity = (model.sha256, model.engine.name, self.thresholds)
        self.has_event_classes = any(map(is_event, info.classes))

    def detect_frame(
        self,
        image: ImageSource,
        camera: Camera | None = None,
        time_s: float | None = None,
        pose: Pose | None = None,
    ) -> FrameDetections:
        """Return the detections in `image`, as a frame with `time_s` and `pose`.

        `camera` is given only for video. Detections somewhat below their threshold are then
        included too, because they can confirm a detection in another frame.
        """
        height = image.size[1]
        region = _RoadRegion(image, self._compute_sky_height(camera), self.model)
        top, bottom = camera.road_rows if camera else (0, height)
        reason = get_rejection_reason(region.full_pixels, (top / height, bottom / height))
        observations = []
        if not reason or self.has_event_classes:  # an event such as a fire is visible at night
            observations = self._detect_objects(region, _CONFIRMATION_FRACTION if camera else 1)
        if reason:
            observations = [item for item in observations if is_event(item.label)]
        frame = Frame("", time_s, pose, observations, reason.value if reason else None)
        boxes = {index: item.box for index, item in enumerate(observations) if item.is_confident}
        if not boxes:
            return FrameDetections(frame)
        pixels = read_export_pixels(image)
        crops = {index: encode_crop(pixels, box) for index, box in boxes.items()}
        return FrameDetections(frame, crops)

    def _detect_objects(self, region: _RoadRegion, threshold_fraction: float) -> list[Observation]:
        """Return the detections that reach `threshold_fraction` of their class's threshold."""
        prediction = self.model.predict(region, threshold_fraction * min(self.thresholds.values()))
        observations = []
        for detection in suppress_confused_detections(prediction.detections):
            label, score, (x1, y1, x2, y2) = detection.label, detection.score, detection.box
            threshold = self.thresholds[label]
            if score >= threshold_fraction * threshold:
                box = (x1, y1 + region.top, x2, y2 + region.top)
                observations.append(Observation(label, round(score, 4), box, score >= threshold))
        return observations

    def _compute_sky_height(self, camera: Camera | None) -> float:
        """Return how many rows at the top of the image can be cropped before inference."""
        if camera is None or camera.is_assumed("pitch_deg") or self.has_event_classes:
            return 0
        top = camera.compute_row(-_HORIZON_MARGIN_DEG)
        return float(np.clip(top, 0, _MAX_SKY_FRACTION * camera.size[1]))
