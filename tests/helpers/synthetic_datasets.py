"""A dataset that a tiny network learns in seconds: a dark disc and a bright bar in each image."""

import cv2
import numpy as np
from PIL import Image

TINY_SETTINGS = {
    "backbone": "test_resnet",
    "pretrained": False,
    "input_size": 96,
    "batch_size": 8,
    "device": "cpu",
}


def draw_shapes_image(rng):
    """Return (80, 144, 3) pixels, and the RDD code and box of each shape."""
    pixels = rng.normal(150, 8, (80, 144, 3)).astype(np.uint8)
    (x, y), radius = rng.integers(22, 50, 2).tolist(), int(rng.integers(10, 19))
    cv2.circle(pixels, (x, y), radius, (40, 40, 40), -1)
    left, top = int(rng.integers(85, 120)), int(rng.integers(4, 25))
    pixels[top : top + 50, left : left + 16] = 240
    disc_box = (x - radius, y - radius, x + radius + 1, y + radius + 1)
    return pixels, [("D40", disc_box), ("D00", (left, top, left + 16, top + 50))]


def format_voc_xml(objects, size=(144, 80)):
    tags = ("xmin", "ymin", "xmax", "ymax")
    object_elements = "".join(
        f"<object><name>{name}</name><bndbox>"
        + "".join(f"<{tag}>{value}</{tag}>" for tag, value in zip(tags, box, strict=True))
        + "</bndbox></object>"
        for name, box in objects
    )
    size_element = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation>{size_element}{object_elements}</annotation>"


def write_voc_dataset(root, **split_sizes):
    """Write a dataset in RDD2022's layout, with `split_sizes` images by split. Return `root`."""
    rng = np.random.default_rng(0)
    for split, image_count in split_sizes.items():
        images_directory = root / split / "images"
        labels_directory = root / split / "annotations" / "xmls"
        images_directory.mkdir(parents=True)
        labels_directory.mkdir(parents=True)
        for index in range(image_count):
            pixels, objects = draw_shapes_image(rng)
            Image.fromarray(pixels).save(images_directory / f"{index}.png")
            (labels_directory / f"{index}.xml").write_text(format_voc_xml(objects))
    return root
