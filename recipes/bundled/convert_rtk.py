"""Convert RTK's index masks into two datasets that `roadscope train` reads.

    python recipes/bundled/convert_rtk.py CORPUS

`derived/rtk` has a road mask for every frame. `derived/rtk-undamaged` lists the frames without
cracks, potholes or puddles as COCO images with no boxes: they are real negative examples of block
paving and unpaved road, which RDD2022 lacks.
"""

import json
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from roadscope.labels import DAMAGE_LABELS
from roadscope.media.image_file import Photo, save_image

NON_ROAD_CODES = ("background",)
DAMAGE_CODES = ("waterPuddle", "pothole", "craks")  # as codes.txt spells them


def convert_rtk(corpus: Path) -> None:
    """Write both datasets under `corpus / "derived"`."""
    codes = (corpus / "rtk" / "codes.txt").read_text().split()
    masks_directory = corpus / "derived" / "rtk"
    undamaged_directory = corpus / "derived" / "rtk-undamaged"
    undamaged_images = []
    for index, path in enumerate(sorted((corpus / "rtk" / "images").iterdir())):
        class_indices = np.asarray(Image.open(corpus / "rtk" / "labels" / path.name))
        photo, file_name = Photo(path), f"{path.stem}.jpg"
        is_road = ~np.isin(class_indices, [*map(codes.index, NON_ROAD_CODES)])
        save_image(is_road, masks_directory / "road" / path.name)
        save_image(photo.read_pixels(), masks_directory / "images" / file_name)
        if not np.isin(class_indices, [*map(codes.index, DAMAGE_CODES)]).any():
            save_image(photo.read_pixels(), undamaged_directory / file_name)
            width, height = photo.size
            undamaged_images.append(
                {"id": index, "file_name": file_name, "width": width, "height": height}
            )
    categories = [{"id": index, "name": name} for index, name in enumerate(DAMAGE_LABELS)]
    content = {"images": undamaged_images, "annotations": [], "categories": categories}
    (undamaged_directory / "labels.json").write_text(json.dumps(content))


if __name__ == "__main__":
    convert_rtk(Path(sys.argv[1]))
