"""Time the commands on inputs of two sizes, to check that their cost grows linearly."""

import argparse
import json
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

import av
import cv2
import numpy as np
import onnx
import shapely
from pyogrio import raw

from roadscope.inference.loader import resolve_model_path
from roadscope.inference.metadata import METADATA_KEY
from roadscope.media.image_file import Photo, save_image
from roadscope.simulation.road import Road

from processes import ROADSCOPE_COMMAND, WORK_DIRECTORY_HELP, time_command
from recordings import create_photos, create_video

# Writes the inputs of the given size in the work directory, and returns the command to time.
type Case = Callable[[Path, int], list[object]]

FILES_PER_DIRECTORY = 1000
HEVC_LOOP_FRAME_COUNT = 15


def create_noisy_frame(work_directory: Path, size: tuple[int, int]) -> np.ndarray:
    pixels = Photo(create_photos(work_directory, 1) / "00000.jpg").read_pixels(size)
    return cv2.add(pixels, np.random.default_rng(0).integers(0, 6, pixels.shape, np.uint8))


def write_copies(
    root: Path, copy_count: int, content_by_suffix: Mapping[str, np.ndarray | str]
) -> Path:
    """Write `copy_count` copies of each image or text under `root`, unless `root` exists."""
    if root.exists():
        return root
    for suffix, content in content_by_suffix.items():
        for index in range(copy_count):
            directory_index, offset = divmod(index, FILES_PER_DIRECTORY)
            path = root / f"{directory_index}" / f"{index}{suffix}"
            if offset:
                path.hardlink_to(path.with_name(f"{index - offset}{suffix}"))
            elif isinstance(content, str):
                path.write_text(content)
            else:
                save_image(content, path)
    return root


def write_model_variant(path: Path, **metadata_changes: object) -> Path:
    """Write `road-small` to `path`, with `metadata_changes` applied to its metadata."""
    model = onnx.load(resolve_model_path("road-small"))
    (entry,) = (entry for entry in model.metadata_props if entry.key == METADATA_KEY)
    entry.value = json.dumps(json.loads(entry.value) | metadata_changes)
    onnx.save(model, path)
    return path


def prepare_large_photos(work_directory: Path, photo_count: int) -> list[object]:
    content = {".jpg": create_noisy_frame(work_directory, (4000, 3000))}
    photos = write_copies(work_directory / f"large-{photo_count}", photo_count, content)
    return [*ROADSCOPE_COMMAND, "detect", photos, "-o", "out"]


def prepare_small_photos(work_directory: Path, photo_count: int) -> list[object]:
    """Use an input size of 64 pixels, so that the network's time does not hide the overhead."""
    content = {".jpg": create_noisy_frame(work_directory, (64, 64))}
    photos = write_copies(work_directory / f"small-{photo_count}", photo_count, content)
    model = write_model_variant(work_directory / "tiny.onnx", input_size=64)
    return [*ROADSCOPE_COMMAND, "detect", photos, "-o", "out", "--model", model]


def prepare_line_scans(work_directory: Path, scan_count: int) -> list[object]:
    gray = create_noisy_frame(work_directory, (4096, 2048))[..., 1]
    content = {".jpg": gray, "_range.tif": gray.astype(np.uint16) + 20_000}
    scans = write_copies(work_directory / f"scans-{scan_count}", scan_count, content)
    model = write_model_variant(work_directory / "fused.onnx", inputs="fused", max_shrink=2)
    return [*ROADSCOPE_COMMAND, "detect", scans, "-o", "out", "--model", model]


def prepare_hevc_video(work_directory: Path, frame_count: int) -> list[object]:
    path = work_directory / f"hevc-{frame_count}.mp4"
    if not path.exists():
        pixels = create_noisy_frame(work_directory, (3840, 2160))
        options = {"preset": "ultrafast", "b": "45M", "x265-params": "log-level=none"}
        with av.open(path, "w") as container:
            stream = container.add_stream("hevc", 30, options, width=3840, height=2160)
            loop_packets = [
                packet
                for index in range(HEVC_LOOP_FRAME_COUNT)
                for packet in stream.encode(
                    av.VideoFrame.from_ndarray(np.roll(pixels, 9 * index, 0), "rgb24")
                )
            ] + stream.encode()
            for index in range(frame_count):
                loop_index = index % HEVC_LOOP_FRAME_COUNT
                original, offset = loop_packets[loop_index], index - loop_index
                assert original.pts is not None and original.dts is not None
                packet = av.Packet(bytes(original))
                packet.stream, packet.time_base = stream, original.time_base
                packet.pts, packet.dts = original.pts + offset, original.dts + offset
                packet.is_keyframe = original.is_keyframe
                container.mux(packet)
    return [*ROADSCOPE_COMMAND, "detect", path, "-o", "out"]


def prepare_centerlines(work_directory: Path, road_count: int) -> list[object]:
    starts = np.random.default_rng(0).uniform(-1, 1, (road_count, 1, 2)) * 60 * road_count**0.5
    points = starts + np.linspace((0, 0), (80, 60), 8)
    points[0] = np.linspace((0, -20), (0, 200), 8)  # the road that the video follows
    wkb = shapely.to_wkb(shapely.linestrings(points))
    path = work_directory / f"roads-{road_count}.gpkg"
    path.unlink(missing_ok=True)
    raw.write(path, wkb, [], [], geometry_type="LineString", crs=Road(0).projection.crs.to_wkt())
    video_path = create_video(work_directory, 5)
    return [*ROADSCOPE_COMMAND, "survey", video_path, "--roads", path, "-o", "out"]


def prepare_assembly(work_directory: Path, defect_count: int) -> list[object]:
    return [sys.executable, Path(__file__).resolve().with_name("assembly.py"), defect_count]


def prepare_dataset(work_directory: Path, image_count: int) -> list[object]:
    """Return a command that loads the dataset, and runs one training step and one validation."""
    box = "<bndbox><xmin>9</xmin><ymin>9</ymin><xmax>40</xmax><ymax>40</ymax></bndbox>"
    annotation = f"<annotation><object><name>D40</name>{box}</object></annotation>"
    content: dict[str, np.ndarray | str] = {
        ".jpg": create_noisy_frame(work_directory, (64, 64)),
        ".xml": annotation,
    }
    dataset = write_copies(work_directory / f"dataset-{image_count}", image_count, content)
    options = ["--scratch", "--backbone", "test_resnet", "--input-size", 64, "--minutes", 1e-6]
    return [*ROADSCOPE_COMMAND, "train", dataset, "-o", "out", *options]


CASES: dict[str, tuple[Case, int]] = {
    "detect, 4K HEVC frames": (prepare_hevc_video, 300),
    "detect, 12-megapixel photos": (prepare_large_photos, 200),
    "detect, small files": (prepare_small_photos, 100_000),
    "detect, 4096×2048 scans with range": (prepare_line_scans, 40),
    "survey, centerlines": (prepare_centerlines, 50_000),
    "survey after inference, defects": (prepare_assembly, 100_000),
    "train, images to load": (prepare_dataset, 50_000),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work_directory", type=Path, help=WORK_DIRECTORY_HELP)
    parser.add_argument("--only", default="", help="run only the cases whose title contains this")
    arguments = parser.parse_args()
    work_directory = arguments.work_directory.resolve()
    for title, (prepare_case, large_count) in CASES.items():
        if arguments.only not in title:
            continue
        results = []
        for count in (large_count // 10, large_count):
            duration_s = time_command(prepare_case(work_directory, count), work_directory)
            results.append(f"{count:,} in {duration_s:.1f} s")
        print(f"{title:38}{'; '.join(results)}", flush=True)


if __name__ == "__main__":
    main()
