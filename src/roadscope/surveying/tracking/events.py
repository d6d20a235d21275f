"""Tracking events, such as people, animals and fires, in the image and not on the road plane."""

import numpy as np

from roadscope.boxes import Box
from roadscope.labels import is_event
from roadscope.surveying.structures.evidence import IndexedObservation
from roadscope.surveying.structures.sequences import FrameSequence
from roadscope.utils.association import match_greedily

_MAX_GAP_S = 3.0  # after a longer gap, an observation starts a new event
_MAX_DISPLACEMENT = 1.0  # in box sizes; the gate grows by the same amount for each second of gap
_MIN_FRAMES_TO_REQUIRE_CONFIRMATION = 3


def track_events(sequence: FrameSequence) -> tuple[list[list[IndexedObservation]], int]:
    """Link each observation to the nearest recent one with the same label.

    For a fixed camera, every label is tracked in this way. Return the observations of each
    confirmed event, and the number of confident events dropped for having only one observation.
    """
    chains: list[list[IndexedObservation]] = []
    active_chains: list[list[IndexedObservation]] = []
    times_s = sequence.elapsed_s
    for frame_index, posed in enumerate(sequence.posed_frames):
        time_s = times_s[frame_index]
        observations = [
            IndexedObservation(frame_index, observation)
            for observation in posed.frame.observations
            if sequence.is_fixed or is_event(observation.label)
        ]
        active_chains = [
            chain
            for chain in active_chains
            if sequence.is_video and time_s - times_s[chain[-1].frame_index] <= _MAX_GAP_S
        ]
        displacements = sorted(
            (_compute_displacement(chain[-1].observation.box, observation.box), i, j)
            for i, (_, observation) in enumerate(observations)
            for j, chain in enumerate(active_chains)
            if chain[-1].observation.label == observation.label
        )
        gates = [
            _MAX_DISPLACEMENT * (1 + time_s - times_s[chain[-1].frame_index])
            for chain in active_chains
        ]
        matches = match_greedily(
            (i, j) for displacement, i, j in displacements if displacement <= gates[j]
        )
        for i, j in matches.items():
            active_chains[j].append(observations[i])
        new_chains = [[item] for i, item in enumerate(observations) if i not in matches]
        chains += new_chains
        active_chains += new_chains
    confident = [chain for chain in chains if any(item.observation.is_confident for item in chain)]
    requires_confirmation = (
        sequence.is_video and len(sequence.posed_frames) >= _MIN_FRAMES_TO_REQUIRE_CONFIRMATION
    )
    confirmed = [chain for chain in confident if len(chain) > 1 or not requires_confirmation]
    return confirmed, len(confident) - len(confirmed)


def _compute_displacement(first: Box, second: Box) -> float:
    """Return the largest change of a coordinate, divided by the longest edge of the two boxes."""
    boxes = np.array([first, second])
    return float(np.abs(boxes[1] - boxes[0]).max() / max((boxes[:, 2:] - boxes[:, :2]).max(), 1))
