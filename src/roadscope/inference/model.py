"""`Model`: an engine with its preprocessing and postprocessing."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from roadscope.boxes import Detection, Size
from roadscope.errors import RoadscopeError
from roadscope.inference.engines.base import Engine, get_output_names
from roadscope.inference.postprocess import decode_mask, select_detections
from roadscope.inference.preprocess import compute_resized_size, open_model_input
from roadscope.inference.tiling import Window, compute_tile_windows, merge_tile_detections
from roadscope.media.image_source import ImageSource


@dataclass(frozen=True)
class Prediction:
    """A model's results for one image, in the pixels of that image."""

    detections: list[Detection]
    # (H, W) uint8: 0 for background, else 1 + the class's index in MASK_CLASSES
    mask: np.ndarray | None = None
    # A classifier's probability for each class, in descending order
    categories: dict[str, float] = field(default_factory=dict)


class Model:
    """Runs `engine` on images of any size. `sha256` and `path` identify its file, if it has one."""

    def __init__(self, engine: Engine, sha256: str = "", path: Path | None = None) -> None:
        self.engine = engine
        self.sha256 = sha256
        self.path = path
        self.info = engine.info
        self._class_thresholds = np.array(self.info.get_class_thresholds(), np.float32)

    def open_image(self, path: Path) -> ImageSource:
        """Open the photo at `path`, with its range image if this model reads one."""
        return open_model_input(path, self.info)

    def predict(
        self, image: ImageSource, conf: float | None = None, masks: bool = False
    ) -> Prediction:
        """Return the detections in `image` whose score is at least `conf`, and a mask if `masks`.

        If `conf` is None, the model's per-class thresholds apply.
        """
        if masks and not self.info.mask_classes:
            raise RoadscopeError("Masks were requested, but this model has no mask head.")
        resized_size = compute_resized_size(image.size, self.info)
        pixels = image.read_pixels(resized_size)
        windows = compute_tile_windows(resized_size, self.info)
        if len(windows) == 1:
            return self._predict_pixels(pixels, image.size, conf, masks)
        return self._predict_tiles(pixels, windows, image.size, conf, masks)

    def _predict_tiles(
        self,
        pixels: np.ndarray,
        windows: list[Window],
        image_size: Size,
        conf: float | None,
        masks: bool,
    ) -> Prediction:
        """Run the network on each of the `windows` of `pixels`, and merge at `image_size`."""
        scale = np.divide(image_size, (pixels.shape[1], pixels.shape[0]))
        tile_boxes = (np.array(windows) * np.tile(scale, 2)).round()
        tile_detections, mask = [], None
        for (x1, y1, x2, y2), tile_box in zip(
            windows, tile_boxes.astype(int).tolist(), strict=True
        ):
            left, top, right, bottom = tile_box
            tile = np.ascontiguousarray(pixels[y1:y2, x1:x2])
            prediction = self._predict_pixels(tile, (right - left, bottom - top), conf, masks)
            tile_detections.append(prediction.detections)
            if prediction.mask is not None:
                mask = np.zeros(image_size[::-1], np.uint8) if mask is None else mask
                mask_region = mask[top:bottom, left:right]
                np.maximum(mask_region, prediction.mask, out=mask_region)
        return Prediction(merge_tile_detections(tile_detections, tile_boxes), mask)

    def _predict_pixels(
        self, pixels: np.ndarray, image_size: Size, conf: float | None, masks: bool
    ) -> Prediction:
        """Run one forward pass on `pixels` (H, W, 3), and scale the results to `image_size`."""
        info = self.info
        outputs = self.engine.run(pixels, get_output_names(info, masks))
        if info.task == "classify":
            probabilities = outputs[0]
            order = np.argsort(-probabilities, kind="stable")
            return Prediction([], None, {info.classes[i]: float(probabilities[i]) for i in order})
        if info.task == "segment":
            return Prediction([], decode_mask(outputs[0], info.mask_classes, image_size))
        thresholds = self._class_thresholds if conf is None else np.array(conf, np.float32)
        resized_size = (pixels.shape[1], pixels.shape[0])
        detections = select_detections(
            outputs[0], outputs[1], info.classes, thresholds, resized_size, image_size
        )
        mask = decode_mask(outputs[2], info.mask_classes, image_size) if masks else None
        return Prediction(detections, mask)
