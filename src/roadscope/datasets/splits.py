"""Creating a val split where there is none, and detecting leakage between splits."""

import filecmp
import hashlib
import re
import zlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from roadscope.datasets.samples import Dataset, Sample

_VAL_FRACTION = 0.1
_BLOCK_LENGTH = 10
_FINGERPRINT_BYTES = 4096


def ensure_splits(dataset: Dataset) -> None:
    """Assign samples without a split to train, and create a val split if there is none.

    Consecutively numbered images show the same road, so they are held out in blocks. The choice
    depends only on the file name, so adding or removing an image changes the split of no other.
    """
    for sample in dataset.samples:
        sample.split = sample.split or "train"
    train_samples = dataset.get_split("train")
    if dataset.get_split("val") or len(train_samples) < 2:
        return
    val_samples = [s for s in train_samples if _hash_block(s, _BLOCK_LENGTH) < _VAL_FRACTION]
    if not 0 < len(val_samples) <= len(train_samples) / 3:  # too few images for full blocks
        val_count = max(1, round(_VAL_FRACTION * len(train_samples)))
        val_samples = sorted(train_samples, key=lambda s: _hash_block(s, 1))[:val_count]
    for sample in val_samples:
        sample.split = "val"
        dataset.diagnostics.add("image held out as val: the dataset has no val split", sample.path)


def _hash_block(sample: Sample, block_length: int) -> float:
    """Return a value in [0, 1) that `block_length` consecutively numbered images share."""
    block_name = re.sub(r"\d+$", lambda match: str(int(match[0]) // block_length), sample.path.stem)
    return int.from_bytes(hashlib.sha256(block_name.encode(errors="replace")).digest()[:4]) / 2**32


def record_split_leakage(datasets: Sequence[Dataset]) -> None:
    """Add a diagnostic for each val image that is byte-identical to any dataset's train image."""
    train_paths = defaultdict(list)
    for dataset in datasets:
        for sample in dataset.get_split("train"):
            train_paths[_compute_fingerprint(sample.path)].append(sample.path)
    for dataset in datasets:
        for sample in dataset.get_split("val"):
            candidates = train_paths[_compute_fingerprint(sample.path)]
            if any(filecmp.cmp(sample.path, path, shallow=False) for path in candidates):
                reason = "val image is also in train, which inflates the metrics"
                dataset.diagnostics.add(reason, sample.path)


def _compute_fingerprint(path: Path) -> tuple[int, int]:
    with path.open("rb") as file:
        return path.stat().st_size, zlib.crc32(file.read(_FINGERPRINT_BYTES))
