"""Write a copy of RDD2022's val splits that resembles a wide-angle dashcam's video, for `eval`.

Each image fills the bottom center of a 1080p frame, over a blurred copy of itself, so that a model
sees its damage at about 0.6 of the usual scale. The frame then passes through H.264.
"""

import argparse
import json
from pathlib import Path

import av
import cv2
import numpy as np

from roadscope.datasets.loader import load_dataset
from roadscope.labels import DAMAGE_LABELS
from roadscope.media.image_file import Photo, save_image

FRAME_WIDTH, FRAME_HEIGHT = 1920, 1080
CONTENT_SIZE_PX = 880
LEFT_PX, TOP_PX = (FRAME_WIDTH - CONTENT_SIZE_PX) // 2, FRAME_HEIGHT - CONTENT_SIZE_PX
QUANTIZER = 32


def build_frame(photo: Photo) -> np.ndarray:
    frame = cv2.resize(photo.read_pixels((16, 9)), (FRAME_WIDTH, FRAME_HEIGHT))
    content = photo.read_pixels((CONTENT_SIZE_PX, CONTENT_SIZE_PX))
    frame[TOP_PX:, LEFT_PX : LEFT_PX + CONTENT_SIZE_PX] = content
    return frame


def compress_frame(pixels: np.ndarray) -> np.ndarray:
    """Return `pixels` after encoding and decoding as one H.264 frame."""
    encoder = av.CodecContext.create("libx264", "w")
    encoder.width, encoder.height, encoder.pix_fmt = FRAME_WIDTH, FRAME_HEIGHT, "yuv420p"
    encoder.options = {"qp": str(QUANTIZER), "preset": "veryfast", "x264-params": "ipratio=1"}
    packets = encoder.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")) + encoder.encode()
    decoder = av.CodecContext.create("h264", "r")
    (frame,) = [frame for packet in [*packets, None] for frame in decoder.decode(packet)]
    return frame.to_ndarray(format="rgb24")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("output_directory", type=Path)
    arguments = parser.parse_args()
    val_directory = arguments.output_directory / "val"
    images: list[dict[str, object]] = []
    annotations = []
    for country in sorted((arguments.corpus / "rdd2022").iterdir()):
        for sample in load_dataset(country).get_split("val"):
            frame = compress_frame(build_frame(Photo(sample.path)))
            save_image(frame, val_directory / sample.path.name, quality=95)
            image_id = len(images)
            images.append({"id": image_id, "file_name": sample.path.name})
            boxes = sample.get_boxes() * CONTENT_SIZE_PX / np.tile(sample.size, 2)
            for annotation, box in zip(sample.annotations, boxes.tolist(), strict=True):
                x1, y1, x2, y2 = box
                bbox = [x1 + LEFT_PX, y1 + TOP_PX, x2 - x1, y2 - y1]
                category_id = DAMAGE_LABELS.index(annotation.label)
                annotations.append({"image_id": image_id, "category_id": category_id, "bbox": bbox})
    categories = [{"id": index, "name": name} for index, name in enumerate(DAMAGE_LABELS)]
    content = {"images": images, "annotations": annotations, "categories": categories}
    (val_directory / "labels.json").write_text(json.dumps(content))


if __name__ == "__main__":
    main()
