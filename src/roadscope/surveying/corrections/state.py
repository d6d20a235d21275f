"""The current state of a review, indexed by defect and by frame."""

from collections import defaultdict
from itertools import filterfalse

from roadscope.labels import is_asset
from roadscope.surveying.corrections.apply import apply_decisions, apply_defect_decisions
from roadscope.surveying.structures.decisions import Review
from roadscope.surveying.structures.evidence import TrackedDefect
from roadscope.surveying.structures.observations import FrameKey, Observation


class ReviewState:
    """A review whose `tracked_defects` hold each defect after `decisions`, by id.

    After assigning to `decisions`, pass each affected id to `compute_defect` and `set_defect`.
    """

    def __init__(self, review: Review) -> None:
        self.evidence, self.decisions = review.evidence, review.decisions
        self.frame_keys = list(self.evidence.frame_indices)
        # The index into `frame_keys`, unlike `Evidence.frame_indices`, which is per sequence.
        self.global_frame_indices = {key: index for index, key in enumerate(self.frame_keys)}
        self.tracked_defects = apply_decisions(self.evidence, self.decisions)
        self._originals = {tracked.defect.id: tracked for tracked in self.evidence.tracked_defects}
        # Each value is an ordered set, which may also hold ids that are no longer in the frame.
        self._ids_by_frame: dict[FrameKey, dict[str, None]] = defaultdict(dict)
        for tracked in self.tracked_defects.values():
            self._index_defect(tracked)

    def compute_defect(self, defect_id: str) -> TrackedDefect | None:
        """Return the defect after the current `decisions`, or None if it does not exist."""
        decisions = [decision for decision in self.decisions if decision.defect_id == defect_id]
        return apply_defect_decisions(self._originals.get(defect_id), decisions, self.evidence)

    def set_defect(self, defect_id: str, tracked: TrackedDefect | None) -> None:
        """Store `tracked` under `defect_id`, or remove that id if `tracked` is None."""
        if tracked:
            self.tracked_defects[defect_id] = tracked
            self._index_defect(tracked)
        else:
            self.tracked_defects.pop(defect_id, None)

    def list_observations(self, frame_key: FrameKey) -> list[tuple[TrackedDefect, Observation]]:
        """Return the observations in one frame, each with its defect, including rejected ones."""
        return [
            (tracked, observation)
            for defect_id in self._ids_by_frame.get(frame_key, {})
            if (tracked := self.tracked_defects.get(defect_id))
            for key, observation in self.evidence.list_observations(tracked)
            if key == frame_key
        ]

    def list_labeled_frames(self) -> list[FrameKey]:
        """Return the frames that have a decision and no undecided defect, in recording order.

        An undecided asset does not exclude a frame.
        """
        decided_keys = self.global_frame_indices.keys() & {
            item.frame_key for item in self.decisions
        }
        labeled_keys = filterfalse(self._has_undecided_defect, decided_keys)
        return sorted(labeled_keys, key=self.global_frame_indices.__getitem__)

    def is_in_asset_queue(self, tracked: TrackedDefect) -> bool:
        """Return whether the model reported `tracked` as an asset, or a reviewer added it as one.

        Relabeling does not change a record's queue, so each queue keeps its length.
        """
        return is_asset(self._originals.get(tracked.defect.id, tracked).defect.label)

    def _has_undecided_defect(self, frame_key: FrameKey) -> bool:
        records = (tracked.defect for tracked, _ in self.list_observations(frame_key))
        return any(not record.review and not is_asset(record.label) for record in records)

    def _index_defect(self, tracked: TrackedDefect) -> None:
        for frame_key, _ in self.evidence.list_observations(tracked):
            self._ids_by_frame[frame_key][tracked.defect.id] = None
