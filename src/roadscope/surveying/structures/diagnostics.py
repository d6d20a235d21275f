"""The skipped inputs, assumptions and frame counts that a survey reports."""

from collections import Counter
from dataclasses import dataclass, field

from roadscope.errors import SkippedInput

SINGLE_OBSERVATION_REASON = "seen in only one of several frames"  # a key of `sightings_dropped`


@dataclass
class Diagnostics:
    """The messages and counts that the stages accumulate. It is public as `Survey.remarks`."""

    skipped: list[SkippedInput] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    frames_used: int = 0
    frames_unlocated: int = 0
    frames_rejected: Counter[str] = field(default_factory=Counter)  # by reason
    sightings_dropped: Counter[str] = field(default_factory=Counter)  # by reason
    dropped_fixes: int = 0
