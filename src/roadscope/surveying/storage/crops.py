"""The `photos` directory of a survey, which holds the best crop of each defect."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from roadscope.surveying.storage.paths import SurveyPaths
from roadscope.utils.files import write_atomically


def write_crops(
    survey_directory: Path, crop_keys: Mapping[str, str], read_crop: Callable[[str], bytes]
) -> None:
    """Write each crop whose file is missing or has other content.

    `crop_keys` maps a path relative to `survey_directory` to a cache key, and `read_crop` returns
    the JPEG for that key.
    """
    for reference, crop_key in crop_keys.items():
        path, jpeg = survey_directory / reference, read_crop(crop_key)
        if not path.exists() or path.read_bytes() != jpeg:
            with write_atomically(path, durable=False) as temporary_path:
                temporary_path.write_bytes(jpeg)


def remove_unused_crops(survey_directory: Path, used_references: Collection[str]) -> None:
    """Delete each crop whose path relative to `survey_directory` is not in `used_references`."""
    paths = SurveyPaths(survey_directory)
    for path in paths.list_crops():
        if paths.get_crop_reference(path.stem) not in used_references:
            path.unlink()
