import json
import shutil
from dataclasses import replace
from unicodedata import normalize

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from roadscope import RoadscopeError
from roadscope.datasets.formats.yolo import parse_line
from roadscope.datasets.loader import load_dataset
from roadscope.datasets.patches import load_patches
from roadscope.datasets.splits import ensure_splits, record_split_leakage
from roadscope.datasets.summary import format_summary
from roadscope.labels import DAMAGE_LABELS
from roadscope.media.image_file import Photo

from helpers.synthetic_datasets import format_voc_xml, write_voc_dataset


def write_image(path, pixels=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.zeros((80, 144, 3), np.uint8) if pixels is None else pixels).save(
        path, **options
    )


def list_boxes(sample):
    return [(a.label, tuple(round(v, 3) for v in a.box)) for a in sample.annotations]


def test_rdd_label_errors_are_repaired_and_reported(tmp_path):
    write_voc_dataset(tmp_path / "Japan", train=3)
    write_image(tmp_path / "Japan" / "test" / "images" / "unlabeled.jpg")
    labels_directory = tmp_path / "Japan" / "train" / "annotations" / "xmls"
    objects = [("D00", (0, 0, 9, 9))] * 2 + [("D0w0", (1, 1, 5, 5)), ("D10", (4, 4, 4, 9))]
    (labels_directory / "0.xml").write_text(
        format_voc_xml([*objects, ("D20", (100, 60, 200, 90))], (0, 0))
    )
    (labels_directory / "1.xml").write_text("<annotation>")
    dataset = load_dataset(tmp_path)
    assert dataset.classes == list(DAMAGE_LABELS)
    assert len(dataset.get_split("train")) == 2
    assert list_boxes(dataset.samples[0]) == [
        ("longitudinal_crack", (0, 0, 9, 9)),
        ("alligator_crack", (100, 60, 144, 80)),
    ]
    for phrase in ("'D0w0'", "duplicates", "no area", "clipped", "XML cannot", "no label file"):
        assert phrase in format_summary(dataset)


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_on_stored_pixels_are_rotated_by_exif_orientation(tmp_path, orientation):
    stored_pixels, exif = np.zeros((80, 144, 3), np.uint8), Image.Exif()
    stored_pixels[10:30, 20:70], exif[0x0112] = 255, orientation
    write_image(tmp_path / "a.png", stored_pixels, exif=exif)
    (tmp_path / "a.xml").write_text(format_voc_xml([("white", (20, 10, 70, 30))]))
    rows, columns = Photo(tmp_path / "a.png").read_pixels()[..., 0].nonzero()
    box = (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)
    assert list_boxes(load_dataset(tmp_path).samples[0]) == [("white", box)]


@pytest.mark.parametrize("size", [(80, 144), (600, 600), ("Unspecified", "")])
def test_boxes_on_upright_image_are_unchanged_for_any_declared_size(tmp_path, size):
    exif = Image.Exif()
    exif[0x0112] = 6
    write_image(tmp_path / "a.jpg", exif=exif)
    (tmp_path / "a.xml").write_text(format_voc_xml([("x", (10, 90, 40, 130))], size))
    dataset = load_dataset(tmp_path)
    assert list_boxes(dataset.samples[0]) == [("x", (10, 90, 40, 130))]
    assert ("size field ignored" in format_summary(dataset)) == (size == (600, 600))


def test_coco_accepts_zero_based_ids_and_decomposed_file_names(tmp_path):
    write_image(tmp_path / normalize("NFD", "é.jpg"))
    content = {
        "images": [{"id": 0, "file_name": "é.jpg"}],
        "categories": [{"id": 0, "name": "D00"}, {"id": 1, "name": "D40"}],
        "annotations": [{"image_id": 0, "category_id": 0, "bbox": [1, 2, 30, 40]}],
    }
    (tmp_path / "labels.json").write_text(json.dumps(content))
    assert list_boxes(load_dataset(tmp_path).samples[0]) == [("longitudinal_crack", (1, 2, 31, 42))]


def test_yolo_reads_empty_label_file_as_background_and_ignores_range_images(tmp_path):
    for name in ("a.jpg", "a_range.png"):
        write_image(tmp_path / "images" / name)
    (tmp_path / "images" / "a.txt").touch()
    (tmp_path / "data.yaml").write_text("path: D:\\my set\ntrain: images\nnames: [a]")
    dataset = load_dataset(tmp_path)
    assert [(s.path.name, s.annotations) for s in dataset.samples] == [("a.jpg", [])]
    assert not dataset.diagnostics.counts


def test_split_leakage_is_detected_across_datasets(tmp_path):
    datasets = [load_dataset(write_voc_dataset(tmp_path / s, **{s: 2})) for s in ("train", "val")]
    record_split_leakage(datasets)
    assert "2 × val image is also in train" in format_summary(datasets[1])


def test_orientation_without_size_is_inferred_from_boxes_or_reported(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    for name, box in (("a", (100, 10, 140, 30)), ("b", (10, 10, 40, 30))):
        write_image(tmp_path / f"{name}.jpg", exif=exif)
        (tmp_path / f"{name}.xml").write_text(format_voc_xml([("x", box)], size=(0, 0)))
    dataset = load_dataset(tmp_path)
    assert list_boxes(dataset.samples[0]) == [("x", (50, 100, 70, 140))]
    assert "1 × boxes assumed to be drawn on the upright image" in format_summary(dataset)


def test_oversized_files_and_entity_expansion_are_rejected(tmp_path):
    write_image(tmp_path / "a.jpg")
    (tmp_path / "a.xml").write_text('<!DOCTYPE a [<!ENTITY e "x">]><annotation>&e;</annotation>')
    with pytest.raises(RoadscopeError, match="EntitiesForbidden"):
        load_dataset(tmp_path)
    for name, limit in (("a.xml", "10 MB"), ("big.json", "1,000 MB"), ("data.yaml", "1 MB")):
        with (tmp_path / name).open("wb") as sparse_file:
            sparse_file.truncate(2 * 10**9)
        with pytest.raises(RoadscopeError, match=f"limit of {limit}"):
            load_dataset(tmp_path)
        (tmp_path / name).unlink()
    nested = "".join(f"n{i + 1}: &n{i + 1} [{', '.join([f'*n{i}'] * 9)}]\n" for i in range(20))
    (tmp_path / "data.yaml").write_text(f"n0: &n0 [a]\n{nested}train: *n20\nnames: [a]")
    with pytest.raises(RoadscopeError, match="must be paths"):
        load_dataset(tmp_path)


def test_yolo_reads_foreign_paths_polygons_and_missing_labels(tmp_path):
    for name in ("train/images/a.jpg", "train/images/b.jpg", "valid/images/a.jpg"):
        write_image(tmp_path / name)
    (tmp_path / "train" / "labels").mkdir()
    lines = "0 0.5 0.5 0.25 0.5\r\n\r\n1 0 0 0.5 0.1 0.25 1\r\n7 0.5 0.5 0.1 0.1\r\n"
    (tmp_path / "train" / "labels" / "a.txt").write_text(lines)
    (tmp_path / "data.yaml").write_text(
        "train: C:\\Users\\me\\set\\train\\images\nval: ../valid/images\ntest: ../test/images\n"
        "names: [Potholes, no]\n"
    )
    dataset = load_dataset(tmp_path)
    assert dataset.classes == ["pothole", "no"]
    assert list_boxes(dataset.samples[0]) == [("pothole", (54, 20, 90, 60)), ("no", (0, 0, 72, 80))]
    record_split_leakage([dataset])
    for phrase in ("'class 7'", "2 × image used as background", "also in train"):
        assert phrase in format_summary(dataset)


@given(st.floats(0, 1), st.floats(0, 1), st.floats(0, 1), st.floats(0, 1))
def test_yolo_box_equals_its_polygon(x1, y1, x2, y2):
    box = f"0 {(x1 + x2) / 2} {(y1 + y2) / 2} {abs(x2 - x1)} {abs(y2 - y1)}"
    polygon = f"0 {x1} {y1} {x2} {y1} {x2} {y2}"
    from_box, from_polygon = (parse_line(line, {0: "a"}, (640, 480)).box for line in (box, polygon))
    assert from_box == pytest.approx(from_polygon, abs=1e-6)


def test_coco_reads_sparse_ids_and_same_file_name_in_two_splits(tmp_path):
    (tmp_path / "annotations").mkdir()
    for split, left in (("train2026", 1), ("val2026", 2)):
        write_image(tmp_path / split / "a.jpg")
        content = {
            "images": [{"id": 0, "file_name": "a.jpg"}, {"id": 9, "file_name": "gone.jpg"}],
            "categories": [
                {"id": 0, "name": "all"},
                {"id": 40, "name": "D40", "supercategory": "all"},
            ],
            "annotations": [{"image_id": 0, "category_id": 40, "bbox": [left, 2, 30, 40]}],
        }
        (tmp_path / "annotations" / f"instances_{split}.json").write_text(json.dumps(content))
    dataset = load_dataset(tmp_path)
    (val,) = dataset.get_split("val")
    assert val.path.parent.name == "val2026"
    assert list_boxes(val) == [("pothole", (2, 2, 32, 42))]
    assert "all" not in dataset.classes
    assert "2 × image skipped" in format_summary(dataset)


def test_masks_yield_pothole_boxes_but_no_crack_boxes(tmp_path):
    mask = np.zeros((80, 144), np.uint8)
    mask[10:20, 30:50] = 1
    write_image(tmp_path / "images" / "a.jpg")
    write_image(tmp_path / "potholes" / "a.png", mask)
    write_image(tmp_path / "crack" / "a.png", mask * 255)
    dataset = load_dataset(tmp_path)
    assert (dataset.classes, dataset.mask_classes) == (["pothole"], ["crack", "pothole"])
    assert list_boxes(dataset.samples[0]) == [("pothole", (30, 10, 50, 20))]


def test_patches_are_read_from_spreadsheet_csv(tmp_path):
    write_image(tmp_path / "images" / "a.jpg")
    table = "File;Class;Frame;Frame_size;xmin;ymin;xmax;ymax\n;;;\na.jpg; D40;f;600;60;300;120;{}\n"
    (tmp_path / "patches.csv").write_text(table.format(450), "utf-8-sig")
    (patch,) = load_patches(tmp_path)
    assert (patch.labels, patch.frame_box.tolist()) == (["pothole"], [0.1, 0.5, 0.2, 0.75])
    (tmp_path / "patches.csv").write_text(table.format("NaN"))
    with pytest.raises(RoadscopeError, match=r"Line 3 .* ymax"):
        load_patches(tmp_path)


def test_class_directories_yield_splits_and_categories(tmp_path):
    for name in ("train/D00/a.jpg", "train/D44/a.jpg", "val/D00/a.jpg"):
        write_image(tmp_path / name)
    actual = [(sample.split, sample.category) for sample in load_dataset(tmp_path).samples]
    assert actual == [
        ("train", "longitudinal_crack"),
        ("train", "D44"),
        ("val", "longitudinal_crack"),
    ]


@pytest.mark.slow
def test_generated_val_split_holds_out_stable_blocks(tmp_path):
    dataset = load_dataset(write_voc_dataset(tmp_path, train=200))
    smaller_dataset = replace(dataset, samples=[replace(sample) for sample in dataset.samples[1:]])
    ensure_splits(dataset)
    ensure_splits(smaller_dataset)
    val_indices = {int(sample.path.stem) for sample in dataset.get_split("val")}
    assert 10 <= len(val_indices) <= 40
    assert val_indices == {n // 10 * 10 + i for n in val_indices for i in range(10)}
    assert {int(sample.path.stem) for sample in smaller_dataset.get_split("val")} == val_indices - {
        0
    }


def test_voc_reads_cvat_subdirectories_and_image_sets(tmp_path):
    (tmp_path / "ImageSets" / "Main").mkdir(parents=True)
    for drive, subset in (("a", "Train"), ("b", "Validation"), ("lost", "Test")):
        if drive != "lost":
            write_image(tmp_path / "JPEGImages" / drive / "1.jpg")
        (tmp_path / "Annotations" / drive).mkdir(parents=True)
        (tmp_path / "Annotations" / drive / "1.xml").write_text(
            format_voc_xml([(drive, (1, 1, 9, 9))])
        )
        (tmp_path / "ImageSets" / "Main" / f"{subset}.txt").write_text(f"{drive}/1\n")
    dataset = load_dataset(tmp_path)
    actual = [(s.path.parent.name, s.annotations[0].label, s.split) for s in dataset.samples]
    assert actual == [("a", "a", "train"), ("b", "b", "val")]
    assert "no matching image" in format_summary(dataset)


def test_roboflow_parent_paths_resolve_inside_the_export(tmp_path):
    write_image(tmp_path / "train" / "images" / "outside.jpg")
    write_image(tmp_path / "export" / "train" / "images" / "inside.jpg")
    (tmp_path / "export" / "data.yaml").write_text(
        "train: ../train/images\nval: ../valid/images\nnames: [D40]"
    )
    dataset = load_dataset(tmp_path / "export")
    assert [sample.path.name for sample in dataset.samples] == ["inside.jpg"]
    assert dataset.classes == ["pothole"]


def test_root_directory_name_determines_split(shapes_dataset):
    assert {sample.split for sample in load_dataset(shapes_dataset / "val").samples} == {"val"}


def test_unlabeled_images_are_rejected(tmp_path):
    write_image(tmp_path / "a.jpg")
    with pytest.raises(RoadscopeError, match="no labeled images"):
        load_dataset(tmp_path)


def test_real_dataset_is_equal_in_voc_coco_and_yolo(tmp_path, shared_data):
    source = shared_data / "samples" / "labels" / "voc100_many_formats"
    label_directories = {
        "voc": "pascalvoc_format",
        "coco": "coco_format_v1",
        "yolo": "yolo_format/obj_train_data",
    }
    for name, label_directory in label_directories.items():
        for directory in (source / "images", source / "gts" / label_directory):
            (tmp_path / name).mkdir(exist_ok=True)
            for file in directory.iterdir():
                shutil.copyfile(file, tmp_path / name / file.name)
    names = (source / "gts" / "yolo_format" / "obj.names").read_text().split()
    (tmp_path / "yolo" / "data.yaml").write_text(f"train: .\nnames: {names}")
    expected, *other_formats = (
        {s.path.name: sorted(list_boxes(s)) for s in load_dataset(tmp_path / name).samples}
        for name in label_directories
    )
    assert len(expected) == 8
    for actual in other_formats:
        for name, boxes in expected.items():
            assert actual[name] == [(label, pytest.approx(box, abs=1.01)) for label, box in boxes]


def test_real_roboflow_export_is_loaded(shared_data):
    dataset = load_dataset(shared_data / "samples" / "labels" / "roboflow_yolo")
    assert dataset.classes == ["pothole"]
    assert len(dataset.get_split("val")) == 2
    assert all(sample.annotations for sample in dataset.samples)
