"""Compress the bundled models' corpus into small archives, to upload to a remote GPU.

Extract all the archives into one directory there, and pass that to train.py as the corpus. Images
keep their file names and become AVIF, and val is cut to a sample: score on the original corpus.
"""

import argparse
import io
import tarfile
import tomllib
import zlib
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import chain, count
from pathlib import Path

import cv2
from PIL import Image

from roadscope.datasets.formats.masks import read_mask
from roadscope.datasets.loader import load_dataset
from roadscope.datasets.samples import Sample, select_evenly_spaced
from roadscope.media.directories import walk_files
from roadscope.media.image_file import PHOTO_SUFFIXES, Photo

RECIPE = Path(__file__).with_name("recipe.toml")
AVIF_OPTIONS = {"quality": 66, "speed": 9, "max_threads": 1}
VAL_IMAGE_COUNT = 60
# Trees and buildings take most of a forward view's bytes. They stay sharp in one image of four, so
# that a model still learns that they are not damage.
SKYLINE_FRACTION = 0.42
SHARP_SKYLINE_PERIOD = 4
SKYLINE_BLUR_PX = 2.5

type Entry = tuple[Path, bytes]


def encode_sample(sample: Sample, is_forward_view: bool) -> list[Entry]:
    """Return the compressed image and masks of `sample`."""
    pixels = Photo(sample.path).read_pixels().copy()
    is_blurred = zlib.crc32(sample.path.name.encode()) % SHARP_SKYLINE_PERIOD != 0
    if is_forward_view and is_blurred and sample.split == "train" and not sample.masks:
        row_count = int(min([SKYLINE_FRACTION * len(pixels), *sample.get_boxes()[:, 1] - 16]))
        if row_count > 0:
            pixels[:row_count] = cv2.GaussianBlur(pixels[:row_count], (0, 0), SKYLINE_BLUR_PX)
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "AVIF", **AVIF_OPTIONS)
    entries = [(sample.path, min(buffer.getvalue(), sample.path.read_bytes(), key=len))]
    for path in sample.masks.values():
        buffer = io.BytesIO()
        Image.fromarray(read_mask(path)).save(buffer, "PNG")
        entries.append((path, buffer.getvalue()))
    return entries


def iterate_entries(corpus: Path) -> Iterator[Entry]:
    """Yield each file to pack, with its path under `corpus`. `derived` is packed unchanged."""
    with ProcessPoolExecutor() as pool:
        for source in tomllib.loads(RECIPE.read_text())["data"]:
            if source["path"].startswith("derived"):
                continue
            directory = corpus / source["path"]
            dataset = load_dataset(directory)
            samples = dataset.get_split("train") + select_evenly_spaced(
                [dataset.get_split("val")], VAL_IMAGE_COUNT
            )
            is_forward_view = [source["view"] == "forward"] * len(samples)
            for entries in pool.map(encode_sample, samples, is_forward_view, chunksize=32):
                yield from entries
            label_files = (p for p in walk_files(directory) if p.suffix not in PHOTO_SUFFIXES)
            yield from ((path, path.read_bytes()) for path in label_files)
    yield from ((path, path.read_bytes()) for path in walk_files(corpus / "derived"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--part-mb", type=int, default=60)
    arguments = parser.parse_args()
    corpus = arguments.corpus.resolve()
    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    entries = iterate_entries(corpus)
    for index, first_entry in zip(count(1), entries, strict=False):
        path = arguments.output_directory / f"corpus-{index:02}.tar.gz"
        with path.open("wb") as file, tarfile.open(None, "w:gz", file, compresslevel=1) as archive:
            for source_path, content in chain([first_entry], entries):
                member = tarfile.TarInfo(source_path.relative_to(corpus).as_posix())
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
                if file.tell() >= arguments.part_mb * 10**6:
                    break


if __name__ == "__main__":
    main()
