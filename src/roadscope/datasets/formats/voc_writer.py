"""Writing Pascal VOC annotations, which `voc.py` reads."""

from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from roadscope.datasets.reviewed_frames import FramesBySplit, LabeledFrame
from roadscope.utils.files import write_atomically, write_text


def write_voc_labels(
    output_directory: Path, frames_by_split: FramesBySplit, classes: list[str]
) -> None:
    """Write `Annotations/<name>.xml` for each frame, the list of each split, and `labelmap.txt`."""
    for split, frames in frames_by_split.items():
        list_path = output_directory / "ImageSets" / "Main" / f"{split}.txt"
        write_text(list_path, "".join(f"{frame.name}\n" for frame in frames), durable=False)
        for frame in frames:
            path = output_directory / "Annotations" / f"{frame.name}.xml"
            with write_atomically(path, durable=False) as temporary_path:
                ElementTree(_build_annotation(frame)).write(temporary_path, "utf-8")
    label_map = "".join(f"{name}:::\n" for name in classes)
    write_text(output_directory / "labelmap.txt", label_map, durable=False)


def _build_annotation(frame: LabeledFrame) -> Element:
    root, (width, height) = Element("annotation"), frame.size
    _add_children(root, filename=frame.file_name)
    _add_children(SubElement(root, "size"), width=width, height=height, depth=3)
    for label, box in frame.boxes:
        object_element = SubElement(root, "object")
        _add_children(object_element, name=label, difficult=0)
        x1, y1, x2, y2 = map(round, box)
        _add_children(SubElement(object_element, "bndbox"), xmin=x1, ymin=y1, xmax=x2, ymax=y2)
    indent(root)
    return root


def _add_children(parent: Element, **values_by_tag: object) -> None:
    for tag, value in values_by_tag.items():
        SubElement(parent, tag).text = str(value)
