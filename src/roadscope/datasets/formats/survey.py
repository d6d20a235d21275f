"""Reading a reviewed survey as a dataset. Its frames are extracted once, into its directory."""

from pathlib import Path

from roadscope.datasets.samples import Annotation, Dataset, LoadDiagnostics, Sample
from roadscope.surveying.storage.paths import SurveyPaths


def is_survey(path: Path) -> bool:
    return SurveyPaths(path).has_survey()


def read_survey(survey_directory: Path, search_directory: Path | None = None) -> Dataset:
    """Return the labeled frames. `search_directory` is searched for sources that have moved."""
    # filelock and GDAL are slow to import, and no other dataset format needs them.
    from filelock import FileLock

    from roadscope.datasets.reviewed_frames import read_reviewed_frames

    paths = SurveyPaths(survey_directory)
    reviewed = read_reviewed_frames(survey_directory, search_directory)
    samples, diagnostics = [], LoadDiagnostics()
    for frame in reviewed.frames:
        if not frame.split:
            diagnostics.add(
                "frame skipped: it overlaps the road of the val split", Path(frame.name)
            )
            continue
        with FileLock(paths.reviewed_frames_lock):  # under torchrun, every rank writes the frames
            image_path = reviewed.write_image(frame, paths.reviewed_frames_directory)
        # An undecided asset is a training target, but is not ground truth for evaluation.
        ignored_indices = frame.undecided_indices if frame.split == "val" else ()
        annotations = [
            Annotation(label, box, crowd=index in ignored_indices)
            for index, (label, box) in enumerate(frame.boxes)
        ]
        samples.append(Sample(image_path, frame.size, frame.split, annotations))
    for _ in range(reviewed.incomplete_count):
        diagnostics.add("frame skipped: it has an undecided box", survey_directory)
    return Dataset("survey", samples, reviewed.classes, diagnostics=diagnostics)
