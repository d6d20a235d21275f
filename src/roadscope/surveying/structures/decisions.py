"""Review decisions, and the evidence that they refer to."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum

from roadscope.boxes import Box
from roadscope.surveying.structures.evidence import Evidence, TrackedDefect
from roadscope.surveying.structures.observations import Frame, FrameKey
from roadscope.surveying.structures.records import Defect


class Verdict(StrEnum):
    ACCEPTED = "accepted"
    REJECTED = "rejected"
    CHECKED = "checked"  # applies to a frame: no defect in it is missing


@dataclass(frozen=True, kw_only=True)
class Decision:
    """A verdict on one defect as it appears in one frame, or on the frame itself."""

    verdict: Verdict
    source: str
    time_s: float | None
    defect_id: str | None = None
    label: str | None = None
    box: Box | None = None  # only if the reviewer drew it
    photo: str | None = None  # the path of the crop of `box`, relative to the survey directory
    decided_at: str = ""

    @property
    def frame_key(self) -> FrameKey:
        return self.source, self.time_s


def group_by_defect(decisions: Iterable[Decision]) -> dict[str, list[Decision]]:
    """Return `decisions` by defect id, in their original order, without those on whole frames."""
    groups = defaultdict(list)
    for decision in decisions:
        if decision.defect_id:
            groups[decision.defect_id].append(decision)
    return groups


@dataclass(frozen=True)
class Review:
    """The decisions on a survey, and the evidence that they were made on."""

    decisions: list[Decision] = field(default_factory=list)
    evidence: Evidence = field(default_factory=Evidence)

    def rename_sources(self, new_names: Mapping[str, str]) -> Review:
        """Return a copy in which each source that is a key of `new_names` has its new name."""

        def rename_source[T: (Frame, Defect, Decision)](item: T) -> T:
            new_name = new_names.get(item.source, item.source)
            return item if new_name == item.source else replace(item, source=new_name)

        sequences = [
            replace(
                sequence,
                posed_frames=[
                    replace(posed, frame=rename_source(posed.frame))
                    for posed in sequence.posed_frames
                ],
            )
            for sequence in self.evidence.sequences
        ]
        tracked_defects = [
            replace(tracked, defect=rename_source(tracked.defect))
            for tracked in self.evidence.tracked_defects
        ]
        return Review(
            [rename_source(decision) for decision in self.decisions],
            replace(self.evidence, sequences=sequences, tracked_defects=tracked_defects),
        )

    def list_decided_defects(self) -> list[TrackedDefect]:
        decided_ids = group_by_defect(self.decisions)
        return [item for item in self.evidence.tracked_defects if item.defect.id in decided_ids]

    def collect_frame_keys(self) -> set[FrameKey]:
        """Return the frames that have a decision or that show a defect with a decision."""
        defect_frame_keys = {
            frame_key
            for tracked in self.list_decided_defects()
            for frame_key, _ in self.evidence.list_observations(tracked)
        }
        return defect_frame_keys | {decision.frame_key for decision in self.decisions}

    def collect_undecided_boxes(self) -> dict[FrameKey, list[Box]]:
        """Return the boxes of the defects that have no decision, by frame."""
        decided_ids, boxes = group_by_defect(self.decisions), defaultdict(list)
        for tracked in self.evidence.tracked_defects:
            if tracked.defect.id not in decided_ids:
                for frame_key, observation in self.evidence.list_observations(tracked):
                    boxes[frame_key].append(observation.box)
        return boxes

    def find_orphaned_decisions(self, new_evidence: Evidence) -> set[Decision]:
        """Return the decisions whose defect or frame is absent from reconciled `new_evidence`."""
        existing_ids = {tracked.defect.id for tracked in new_evidence.tracked_defects}
        existing_ids |= {
            decision.defect_id or ""
            for decision in self.decisions
            if decision.box and decision.frame_key in new_evidence.frame_indices
        }

        def is_orphaned(decision: Decision) -> bool:
            if decision.defect_id:
                return decision.defect_id not in existing_ids
            return decision.frame_key not in new_evidence.frame_indices

        return set(filter(is_orphaned, self.decisions))
