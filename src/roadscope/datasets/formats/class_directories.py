"""Class directories: each image is in a directory that is named after its class."""

from roadscope.datasets.file_index import FileIndex, find_split_name, try_open_image
from roadscope.datasets.samples import Dataset, LoadDiagnostics, Sample


def read_class_directories(file_index: FileIndex) -> Dataset:
    """Read the dataset. A split that is not train, val or test is named by its relative path."""
    diagnostics, samples, root = LoadDiagnostics(), [], file_index.root
    for path in file_index.image_paths:
        directory = path.parent
        if directory == root or directory.name == "images" or find_split_name(directory.name):
            diagnostics.add("image skipped: it has no label", path)
        elif photo := try_open_image(path, diagnostics):
            split = file_index.infer_split(path) or "/".join(directory.relative_to(root).parts[:-1])
            samples.append(Sample(path, photo.size, split or None, category=directory.name))
    return Dataset("class directories", samples, diagnostics=diagnostics)
