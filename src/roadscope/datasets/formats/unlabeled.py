"""Unlabeled images: directories of photos, and frames extracted from videos."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from roadscope.datasets.cleaning import drop_unreadable_samples
from roadscope.datasets.file_index import try_open_image
from roadscope.datasets.formats.masks import parse_mask_class
from roadscope.datasets.samples import Dataset, LoadDiagnostics, Sample
from roadscope.errors import RoadscopeError, UnreadableInputError
from roadscope.media.discovery import find_inputs, is_video
from roadscope.media.image_file import save_image
from roadscope.media.range_image import is_range_image
from roadscope.media.video import Video
from roadscope.utils.files import compute_content_hash, create_generated_directory, write_atomically

FRAME_INTERVAL_S = 0.5
_MAX_SHORT_EDGE_PX = 540
_COMPLETION_MARKER_FILE = ".whole"  # existing run directories have this name


def load_unlabeled_dataset(path: Path, run_directory: Path) -> Dataset:
    """Load every image under `path`, except masks, as a train sample.

    A road mask is attached to its image. Video frames are extracted into `run_directory`, whose
    own files are excluded if it lies under `path`.
    """
    files, diagnostics = find_inputs([path]).files, LoadDiagnostics()
    root, run_root = path.resolve(), run_directory.resolve()
    if run_root != root and run_root.is_relative_to(root):
        files = [file for file in files if not file.resolve().is_relative_to(run_root)]
    mask_paths = [file for file in files if _is_mask(file)]
    road_mask_paths = {
        (mask.parent.parent, mask.stem): mask
        for mask in mask_paths
        if parse_mask_class(mask.parent) == "road"
    }
    media_paths, samples = sorted(set(files) - set(mask_paths)), []
    for image_path in _iterate_image_paths(media_paths, run_directory / "frames", diagnostics):
        if photo := try_open_image(image_path, diagnostics):
            road_mask_path = road_mask_paths.get((image_path.parent.parent, image_path.stem))
            masks = {"road": road_mask_path} if road_mask_path else {}
            samples.append(Sample(image_path, photo.size, "train", masks=masks))
    dataset = Dataset("unlabeled", samples, diagnostics=diagnostics, name=root.stem)
    drop_unreadable_samples(dataset, {"train"})
    if len(dataset.samples) < 2:
        raise RoadscopeError(
            f"{path} must contain at least 2 readable images, got {len(dataset.samples)}."
        )
    return dataset


def _is_mask(path: Path) -> bool:
    return parse_mask_class(path.parent) is not None and (path.parent.parent / "images").is_dir()


def _iterate_image_paths(
    media_paths: Sequence[Path], frames_directory: Path, diagnostics: LoadDiagnostics
) -> Iterator[Path]:
    for path in media_paths:
        if is_video(path):
            directory = create_generated_directory(frames_directory) / compute_content_hash(path)
            if not (directory / _COMPLETION_MARKER_FILE).exists():
                try:
                    _extract_frames(path, directory)
                except UnreadableInputError as error:
                    diagnostics.add(f"video not read to its end: {error}", path)
            yield from sorted(directory.glob("[0-9]*.jpg"))
        elif not is_range_image(path):
            yield path


def _extract_frames(video_path: Path, output_directory: Path) -> None:
    next_time_s = 0.0
    for frame in Video(video_path).read_frames(reference_only=True):
        if frame.time_s >= next_time_s:
            next_time_s = frame.time_s + FRAME_INTERVAL_S
            downscale_factor = max(1, min(frame.size) / _MAX_SHORT_EDGE_PX)
            width, height = (2 * round(length / downscale_factor / 2) for length in frame.size)
            frame_path = output_directory / f"{frame.index:07d}.jpg"
            with write_atomically(frame_path, durable=False) as temporary_path:
                save_image(frame.read_pixels((width, height)), temporary_path)
    (output_directory / _COMPLETION_MARKER_FILE).touch()
