"""Recording review decisions. Each is saved with the records that it changes, atomically."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import takewhile
from pathlib import Path

from roadscope.boxes import Box
from roadscope.errors import RoadscopeError
from roadscope.labels import ASSET_LABELS, DAMAGE_LABELS
from roadscope.media.crops import encode_crop
from roadscope.surveying.condition.rating import SegmentRater
from roadscope.surveying.corrections.state import ReviewState
from roadscope.surveying.reports.writer import check_report_conflicts
from roadscope.surveying.storage.paths import SurveyPaths
from roadscope.surveying.storage.source_resolver import SourceResolver
from roadscope.surveying.storage.store import SurveyEditor, SurveyFile, read_survey_file
from roadscope.surveying.structures.decisions import Decision, Review, Verdict
from roadscope.surveying.structures.evidence import TrackedDefect
from roadscope.surveying.structures.observations import FrameKey
from roadscope.surveying.structures.records import Segment, split_records
from roadscope.surveying.tracking.defect_ids import compute_defect_id
from roadscope.utils.files import write_atomically

_MIN_BOX_SIZE_PX = 2


@dataclass(frozen=True)
class ReviewChange:
    """The defects and segments that one step of a review changed."""

    frame_key: FrameKey
    tracked_defects: dict[str, TrackedDefect | None]  # by id; None if it no longer exists
    segments: list[Segment]


class ReviewSession:
    """An open survey that accepts decisions. It is not thread-safe.

    `search_directory` is searched for source files that have moved.
    """

    def __init__(self, survey_directory: Path, search_directory: Path | None = None) -> None:
        self.paths = SurveyPaths(survey_directory)
        self._survey_file = survey_file = read_survey_file(survey_directory)
        check_report_conflicts(survey_directory, (), survey_file)
        self.source_resolver = SourceResolver(
            survey_directory, survey_file.metadata, search_directory
        )
        self.state = ReviewState(survey_file.review)
        model_classes = survey_file.metadata.settings.model_classes
        self.labels = list(dict.fromkeys([*model_classes, *DAMAGE_LABELS, *ASSET_LABELS]))
        self._segments = {segment.id: segment for segment in survey_file.survey.segments}
        self._rater = SegmentRater(self.state.evidence, survey_file.survey, model_classes)
        for defect_id, tracked in list(self.state.tracked_defects.items()):
            self._add_defect(defect_id, tracked)
        self._editor = SurveyEditor(survey_directory, survey_file)

    def close(self) -> None:
        self._editor.close()

    def create_snapshot(self) -> SurveyFile:
        """Return the current survey, without evidence. Later decisions do not modify it."""
        tracked_defects = self.state.tracked_defects.values()
        defects, assets = split_records(t.defect for t in tracked_defects if t.is_active)
        segments = list(self._segments.values())
        survey = replace(
            self._survey_file.survey, defects=defects, segments=segments, assets=assets
        )
        return SurveyFile(survey, self._survey_file.metadata, Review(list(self.state.decisions)))

    def record_decision(
        self,
        frame_key: FrameKey,
        verdict: Verdict | str,
        defect_id: str | None = None,
        label: str | None = None,
        box: Box | None = None,
    ) -> ReviewChange:
        """Apply and save a decision on the frame `frame_key`.

        A `box`, in pixels, replaces that of `defect_id` in this frame, or adds a defect if
        `defect_id` is None. The verdict "checked" also accepts each undecided box in the frame.
        """
        source, time_s = frame_key
        base_decision = Decision(
            verdict=Verdict(verdict),
            source=source,
            time_s=time_s,
            decided_at=datetime.now(UTC).isoformat(),
        )
        if verdict == Verdict.CHECKED:
            return self._commit_step([*self._build_acceptances(base_decision), base_decision])
        tracked = self.state.tracked_defects.get(defect_id or "")
        if defect_id and not tracked:
            raise RoadscopeError(f"The survey has no defect with the id {defect_id!r}.")
        if not defect_id and not box:
            raise RoadscopeError("A decision needs a defect id or a box, got neither.")
        label = label or (tracked.defect.label if tracked else None)
        if label not in self.labels and not (tracked and label == tracked.defect.label):
            raise RoadscopeError(f"label must be one of {', '.join(self.labels)}, got {label!r}.")
        defect_id = defect_id or compute_defect_id(repr((base_decision, box)))
        decision = replace(base_decision, defect_id=defect_id, label=label)
        return self._commit_step([self._attach_box(decision, box) if box else decision])

    def undo_last_step(self) -> ReviewChange:
        """Remove the decisions with the latest timestamp, even those of a previous session."""
        decisions = self.state.decisions
        if not decisions:
            raise RoadscopeError("There is nothing to undo.")
        last_timestamp = decisions[-1].decided_at
        last_step = list(takewhile(lambda d: d.decided_at == last_timestamp, reversed(decisions)))
        return self._commit_step(last_step, undo=True)

    def _build_acceptances(self, base_decision: Decision) -> list[Decision]:
        """Return a decision that accepts each undecided record in the frame of `base_decision`."""
        undecided_labels = {
            tracked.defect.id: tracked.defect.label
            for tracked, _ in self.state.list_observations(base_decision.frame_key)
            if not tracked.defect.review
        }
        return [
            replace(base_decision, verdict=Verdict.ACCEPTED, defect_id=defect_id, label=label)
            for defect_id, label in undecided_labels.items()
        ]

    def _attach_box(self, decision: Decision, box: Box) -> Decision:
        """Clip `box` to the frame, write its crop, and return `decision` with both."""
        pixels = self.source_resolver.read_frame(decision.frame_key)
        height, width = pixels.shape[:2]
        x1, x2 = sorted(min(max(round(x, 1), 0.0), width) for x in box[0::2])
        y1, y2 = sorted(min(max(round(y, 1), 0.0), height) for y in box[1::2])
        if min(x2 - x1, y2 - y1) < _MIN_BOX_SIZE_PX:
            raise RoadscopeError(
                f"The box must cover at least {_MIN_BOX_SIZE_PX}×{_MIN_BOX_SIZE_PX} pixels of the "
                f"frame, got {x2 - x1:.1f}×{y2 - y1:.1f}."
            )
        box = (x1, y1, x2, y2)
        crop_id = compute_defect_id(repr((decision.defect_id, decision.frame_key, box)))
        photo = self.paths.get_crop_reference(crop_id)
        with write_atomically(self.paths.directory / photo) as temporary_path:
            temporary_path.write_bytes(encode_crop(pixels, box))
        return replace(decision, box=box, photo=photo)

    def _commit_step(self, step: Sequence[Decision], undo: bool = False) -> ReviewChange:
        """Append the decisions of `step` to the log, or remove them if `undo`, and save the result.

        If the file cannot be written, the in-memory state is rolled back.
        """
        previous_decisions = self.state.decisions
        new_decisions, undone_count = ([], len(step)) if undo else (list(step), 0)
        decisions = previous_decisions[: len(previous_decisions) - undone_count] + new_decisions
        defect_ids = [decision.defect_id for decision in step if decision.defect_id]
        frame_key = step[0].frame_key
        try:
            change = self._update_state(decisions, defect_ids, frame_key)
            records = {
                defect_id: tracked.defect if tracked and tracked.is_active else None
                for defect_id, tracked in change.tracked_defects.items()
            }
            self._editor.write_change(records, change.segments, new_decisions, undone_count)
        except BaseException:
            self._update_state(previous_decisions, defect_ids, frame_key)
            raise
        return change

    def _update_state(
        self, decisions: list[Decision], defect_ids: Sequence[str], frame_key: FrameKey
    ) -> ReviewChange:
        """Set the log to `decisions`, recompute `defect_ids`, and rate their segments again."""
        self.state.decisions = decisions
        recomputed = {defect_id: self.state.compute_defect(defect_id) for defect_id in defect_ids}
        segment_ids: set[str] = set()
        for defect_id, tracked in recomputed.items():
            if (previous := self.state.tracked_defects.get(defect_id)) and previous.is_active:
                segment_ids |= self._rater.remove_defect(previous)
            self.state.set_defect(defect_id, tracked)
            segment_ids |= self._add_defect(defect_id, tracked)
        segments = [self._rater.rate_segment(segment_id) for segment_id in segment_ids]
        self._segments |= {segment.id: segment for segment in segments}
        tracked_defects = {key: self.state.tracked_defects.get(key) for key in defect_ids}
        return ReviewChange(frame_key, tracked_defects, segments)

    def _add_defect(self, defect_id: str, tracked: TrackedDefect | None) -> set[str]:
        """Locate an active defect on its road and rate it. Return the affected segment ids."""
        if not tracked or not tracked.is_active:
            return set()
        located = self._rater.locate_defect(tracked)
        self.state.set_defect(defect_id, located)
        return self._rater.add_defect(located)
