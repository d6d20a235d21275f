"""Applying a reviewer's decisions to the defects that the model detected."""

from collections.abc import Sequence
from dataclasses import replace

from roadscope.surveying.structures.decisions import Decision, Verdict, group_by_defect
from roadscope.surveying.structures.evidence import (
    Evidence,
    FrameIndex,
    IndexedObservation,
    Pass,
    TrackedDefect,
)
from roadscope.surveying.structures.observations import Observation
from roadscope.surveying.structures.records import ReviewStatus
from roadscope.surveying.tracking.tracked_defects import measure_defect

_DRAWN_BOX_SCORE = 1.0


def apply_decisions(evidence: Evidence, decisions: Sequence[Decision]) -> dict[str, TrackedDefect]:
    """Return every defect after `decisions`, by id. Those that the reviewer added come last."""
    originals = {tracked.defect.id: tracked for tracked in evidence.tracked_defects}
    decisions_by_id = group_by_defect(decisions)
    results = {
        defect_id: apply_defect_decisions(
            originals.get(defect_id), decisions_by_id.get(defect_id, []), evidence
        )
        for defect_id in originals | decisions_by_id
    }
    return {defect_id: tracked for defect_id, tracked in results.items() if tracked}


def apply_defect_decisions(
    original: TrackedDefect | None, decisions: Sequence[Decision], evidence: Evidence
) -> TrackedDefect | None:
    """Return one defect after its `decisions`, with the record's `review` set.

    `original` is the model's result, or None for a defect that the model missed. A rejected defect
    is still returned, so that the review page can show it.
    """
    if not decisions:
        return original
    last_decision = decisions[-1]
    drawn_decisions = [
        (decision, decision.box)
        for decision in decisions
        if decision.box and decision.frame_key in evidence.frame_indices
    ]
    if not drawn_decisions and (not original or last_decision.label == original.defect.label):
        verdict = str(last_decision.verdict)
        return original and replace(original, defect=replace(original.defect, review=verdict))

    label = last_decision.label or ""
    passes = [_relabel_pass(item, label) for item in original.passes] if original else []
    for frame_key, box in {decision.frame_key: box for decision, box in drawn_decisions}.items():
        observation = Observation(label, _DRAWN_BOX_SCORE, box, is_drawn=True)
        passes = _upsert_observation(passes, evidence.frame_indices[frame_key], observation)
    measured = measure_defect(passes, evidence)

    if last_decision.verdict == Verdict.REJECTED:
        status = ReviewStatus.REJECTED
    else:
        status = ReviewStatus.CORRECTED if original else ReviewStatus.ADDED
    record = replace(measured.defect, id=last_decision.defect_id or "", review=status.value)
    if original:
        detected = original.defect
        record = replace(
            record, score=detected.score, sightings=detected.sightings, passes=detected.passes
        ).replace_photo(detected.photo, detected.frame_key, detected.box)
    if drawn_decisions:
        decision, box = drawn_decisions[-1]
        record = record.replace_photo(decision.photo, decision.frame_key, box)
    return TrackedDefect(record, measured.passes)


def _relabel_pass(defect_pass: Pass, label: str) -> Pass:
    observations = [
        IndexedObservation(frame_index, replace(observation, label=label))
        for frame_index, observation in defect_pass.observations
    ]
    return Pass(defect_pass.sequence_index, observations)


def _upsert_observation(
    passes: Sequence[Pass], index: FrameIndex, observation: Observation
) -> list[Pass]:
    """Return `passes` with `observation` set at `index`, in the nearest pass of that sequence."""
    sequence_index, frame_index = index
    new_item = IndexedObservation(frame_index, observation)
    candidates = [item for item in passes if item.sequence_index == sequence_index]
    if not candidates:
        return [*passes, Pass(sequence_index, [new_item])]

    def compute_frame_distance(defect_pass: Pass) -> int:
        return min(abs(item.frame_index - frame_index) for item in defect_pass.observations)

    nearest = min(candidates, key=compute_frame_distance)
    other_items = [item for item in nearest.observations if item.frame_index != frame_index]
    updated = Pass(sequence_index, [*other_items, new_item])
    return [updated if item is nearest else item for item in passes]
