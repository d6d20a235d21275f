"""Mapping the different spellings of a damage class to one label."""

from collections.abc import Mapping
from unicodedata import normalize

from roadscope.labels import (
    ALLIGATOR_CRACK,
    DAMAGE_LABELS,
    LONGITUDINAL_CRACK,
    POTHOLE,
    TRANSVERSE_CRACK,
    normalize_label,
)

_LABELS_BY_RDD_CODE = {
    "d00": LONGITUDINAL_CRACK,
    "d10": TRANSVERSE_CRACK,
    "d20": ALLIGATOR_CRACK,
    "d40": POTHOLE,
}


def is_rdd_code(name: str) -> bool:
    return name.lower() in _LABELS_BY_RDD_CODE


def canonicalize_label(name: str) -> str:
    """Return the damage label that `name` spells, such as `pothole` for `D40` or `Potholes`.

    Any other name is returned unchanged, except for Unicode normalization.
    """
    normalized_label = normalize_label(name)
    if normalized_label in DAMAGE_LABELS:
        return normalized_label
    return _LABELS_BY_RDD_CODE.get(normalized_label, normalize("NFC", name))


def resolve_label(name: str, aliases: Mapping[str, str]) -> str:
    """Apply `aliases` to `name`, ignoring case and spacing, and return the canonical label."""
    targets = (
        target
        for alias, target in aliases.items()
        if normalize_label(alias) == normalize_label(name)
    )
    return canonicalize_label(next(targets, name))
