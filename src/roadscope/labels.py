"""Class labels and their colors."""

import re

LONGITUDINAL_CRACK = "longitudinal_crack"
TRANSVERSE_CRACK = "transverse_crack"
ALLIGATOR_CRACK = "alligator_crack"
POTHOLE = "pothole"
CRACK_LABELS = (LONGITUDINAL_CRACK, TRANSVERSE_CRACK, ALLIGATOR_CRACK)
DAMAGE_LABELS = (*CRACK_LABELS, POTHOLE)

# Assets are part of the road, not damage to it. A survey lists them separately, unrated.
MANHOLE = "manhole"
WORN_MARKING = "worn_marking"
ASSET_LABELS = (MANHOLE, WORN_MARKING)
ELLIPTICAL_LABELS = (POTHOLE, MANHOLE)  # measured as an ellipse inside their box

# The two-vendor paper's distresses. For concrete, it gives only the types and a total of thirteen.
ASPHALT_LABELS = (
    *(TRANSVERSE_CRACK, "sealed_transverse_crack", LONGITUDINAL_CRACK, "sealed_longitudinal_crack"),
    *("lane_longitudinal_crack", "block_crack", ALLIGATOR_CRACK, "joint", "failure"),
)
CONCRETE_LABELS = (
    *(
        f"{state}{crack}"
        for crack in (LONGITUDINAL_CRACK, TRANSVERSE_CRACK)
        for state in ("", "sealed_", "spalled_", "failed_")
    ),
    *("asphalt_patch", "concrete_patch", "longitudinal_joint", "transverse_joint", "punchout"),
)
# The AVD-YOLO paper's anomalies. All except `bad_state` are transient events on the road.
EVENT_LABELS = (
    *("construction", "matter", "person", "fire", "spill"),
    *("illicit_vehicle", "animal", "accident"),
)
HAZARD_LABELS = (*EVENT_LABELS[:5], "bad_state", *EVENT_LABELS[5:])
CLASS_LISTS = {
    "asphalt": ASPHALT_LABELS,
    "concrete": CONCRETE_LABELS,
    "hazards": HAZARD_LABELS,
}
_LABEL_ALIASES = {"construct": "construction", "traffic_accident": "accident"}


def normalize_label(name: str) -> str:
    """Return `name` as this module spells it: `Illicit vehicles` becomes `illicit_vehicle`."""
    normalized = re.sub(r"[\s-]+", "_", name.strip().lower()).removesuffix("s")
    return _LABEL_ALIASES.get(normalized, normalized)


def is_event(label: str) -> bool:
    return normalize_label(label) in EVENT_LABELS


def is_asset(label: str) -> bool:
    """Return whether `label` is one of `ASSET_LABELS` after normalization."""
    return normalize_label(label) in ASSET_LABELS


# A mask pixel holds 0 for "other", or 1 + the index here. Later classes cover earlier ones.
MASK_CLASSES = ("road", "crack", "pothole")

Color = tuple[int, int, int]

# Okabe and Ito's palette, which color-blind readers can distinguish.
_PALETTE: tuple[Color, ...] = (
    (86, 180, 233),
    (240, 228, 66),
    (230, 159, 0),
    (213, 94, 0),
    (0, 158, 115),
    (204, 121, 167),
    (0, 114, 178),
)
# No asset is green, which on the map means a good segment.
_FIXED_COLORS = dict(
    zip((*DAMAGE_LABELS, *ASSET_LABELS), (*_PALETTE[:4], _PALETTE[6], _PALETTE[5]), strict=True)
)


def get_label_color(label: str) -> Color:
    """Return the RGB color of `label`, which is the same in all images and pages."""
    if label in _FIXED_COLORS:
        return _FIXED_COLORS[label]
    return _PALETTE[sum(label.encode()) % len(_PALETTE)]


CONDITION_COLORS: dict[str, Color] = {
    "good": (27, 138, 107),
    "fair": (233, 168, 32),
    "poor": (178, 34, 52),
    "unsurveyed": (165, 170, 178),
}
