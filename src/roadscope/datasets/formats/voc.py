"""Reading Pascal VOC datasets, such as RDD2022, which have one XML file for each image."""

from collections import defaultdict
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import ElementTree

from roadscope.datasets.class_names import is_rdd_code
from roadscope.datasets.file_index import FileIndex, parse_split_name, try_open_image
from roadscope.datasets.orientation import UNKNOWN_SIZE, orient_annotations
from roadscope.datasets.samples import (
    MAX_LABEL_FILE_MB,
    Annotation,
    Dataset,
    LoadDiagnostics,
    Sample,
)
from roadscope.labels import DAMAGE_LABELS
from roadscope.utils.files import check_file_size

_BOX_TAGS = ("xmin", "ymin", "xmax", "ymax")


def read_voc(file_index: FileIndex) -> Dataset:
    diagnostics, samples = LoadDiagnostics(), []
    listed_splits = _read_image_sets(file_index)
    label_paths = _match_label_files(file_index, diagnostics)
    for path, label_path in label_paths.items():
        try:
            root = ElementTree.parse(check_file_size(label_path, MAX_LABEL_FILE_MB)).getroot()
            annotations = [_parse_annotation(element) for element in root.findall("{*}object")]
        except (ParseError, ValueError, LookupError) as error:
            diagnostics.add(f"image skipped: its XML cannot be read ({error})", label_path)
            continue
        if photo := try_open_image(path, diagnostics):
            split = (
                listed_splits.get(f"{path.parent.name}/{path.stem}")
                or listed_splits.get(path.stem)
                or file_index.infer_split(path)
            )
            annotations = orient_annotations(annotations, _parse_size(root), photo, diagnostics)
            samples.append(Sample(path, photo.size, split, annotations))
    for path in file_index.image_paths:
        if path not in label_paths:
            diagnostics.add("image skipped: it has no label file", path)
    classes = sorted({a.label for sample in samples for a in sample.annotations})
    if any(map(is_rdd_code, classes)):  # VOC has no class list, and RDD labels all four classes
        classes = [*DAMAGE_LABELS, *classes]
    return Dataset("VOC", samples, classes, diagnostics=diagnostics)


def _match_label_files(file_index: FileIndex, diagnostics: LoadDiagnostics) -> dict[Path, Path]:
    """Return the label file of each image. Of several for one image, the best match is used."""
    candidates_by_image = defaultdict(list)
    for label_path in file_index.list_files(".xml"):
        image_path = file_index.find_image(Path(label_path.name), label_path)
        candidates_by_image[image_path].append(label_path)
    label_paths = {}
    for image_path, candidates in candidates_by_image.items():
        if image_path and len(candidates) > 1:
            candidates.sort(
                key=lambda path: file_index.score_match(image_path, Path(path.name), path),
                reverse=True,
            )
        if image_path:
            label_paths[image_path] = candidates.pop(0)
        for unmatched_path in candidates:
            diagnostics.add("label file skipped: it has no matching image", unmatched_path)
    return label_paths


def _parse_annotation(element: Element) -> Annotation:
    x1, y1, x2, y2 = (_parse_number(element, "bndbox", tag) for tag in _BOX_TAGS)
    return Annotation(element.findtext("{*}name", "").strip(), (x1, y1, x2, y2))


def _parse_size(root: Element) -> tuple[float, float]:
    try:
        return _parse_number(root, "size", "width"), _parse_number(root, "size", "height")
    except ValueError:
        return UNKNOWN_SIZE


def _parse_number(element: Element, parent_tag: str, tag: str) -> float:
    text = element.findtext(f"{{*}}{parent_tag}/{{*}}{tag}", "").strip()
    if not text:
        raise ValueError(f"<{tag}> is missing")
    return float(text.replace(",", "."))


def _read_image_sets(file_index: FileIndex) -> dict[str, str]:
    """Return the splits that `ImageSets/Main` lists, by `stem` or by `directory/stem`."""
    return {
        "/".join(line.strip().split("/")[-2:]): split
        for list_path in file_index.list_files(".txt")
        if list_path.parent.name == "Main" and (split := parse_split_name(list_path.stem))
        for line in list_path.read_text("utf-8-sig", "replace").splitlines()
    }
