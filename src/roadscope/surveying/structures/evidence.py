"""The data from which a survey is derived: frames, tracked detections and map-matched intervals.

It is stored with the survey, so that a review can rate a segment again without the original inputs.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from roadscope.geometry.interval import Interval
from roadscope.geometry.local_projection import LocalProjection
from roadscope.surveying.structures.observations import FrameKey, Observation
from roadscope.surveying.structures.records import Defect, ReviewStatus, round_box
from roadscope.surveying.structures.sequences import FrameSequence, PosedFrame


class FrameIndex(NamedTuple):
    """The indices of a frame: `evidence.sequences[sequence_index].posed_frames[frame_index]`."""

    sequence_index: int
    frame_index: int


class IndexedObservation(NamedTuple):
    """An observation, with the index of its frame in the sequence."""

    frame_index: int
    observation: Observation


@dataclass(frozen=True, slots=True)
class Pass:
    """A defect's observations on one pass, and its extent in meters along and across the route."""

    sequence_index: int
    observations: list[IndexedObservation]
    along: Interval | None = None  # None for an event
    across: Interval | None = None
    is_measured: bool = False


@dataclass(frozen=True, slots=True)
class TrackedDefect:
    """A record and the passes that it is derived from. The first pass is the primary one."""

    defect: Defect
    passes: list[Pass]

    @property
    def is_active(self) -> bool:
        """Whether the record is reported and rated, which it is unless a reviewer rejected it."""
        return self.defect.review != ReviewStatus.REJECTED


class MatchedInterval(NamedTuple):
    """An interval of a sequence's route that lies on one segment, with a constant visible width."""

    sequence_index: int
    along: Interval
    half_width_m: float  # of the observed part of the lane; 0 if no usable frame shows it
    segment_id: str
    chainages_m: tuple[float, float]  # at the two ends of `along`
    is_forward: bool


@dataclass(frozen=True)
class Evidence:
    """The frames and the detected defects of a survey, before review decisions are applied."""

    sequences: list[FrameSequence] = field(default_factory=list)
    origin_lat_lon: tuple[float, float] | None = None  # of `projection`, in the stored order
    tracked_defects: list[TrackedDefect] = field(default_factory=list)
    matched_intervals: list[MatchedInterval] = field(default_factory=list)
    observed_area_m2: dict[str, float] = field(default_factory=dict)  # by segment id, of all passes

    @cached_property
    def projection(self) -> LocalProjection | None:
        return LocalProjection(self.origin_lat_lon[::-1]) if self.origin_lat_lon else None

    @cached_property
    def frame_indices(self) -> dict[FrameKey, FrameIndex]:
        """The indices of every frame, in recording order."""
        return {
            posed.frame.key: FrameIndex(sequence_index, frame_index)
            for sequence_index, sequence in enumerate(self.sequences)
            for frame_index, posed in enumerate(sequence.posed_frames)
        }

    def get_sequence(self, frame_key: FrameKey) -> FrameSequence:
        return self.sequences[self.frame_indices[frame_key].sequence_index]

    def get_posed_frame(self, frame_key: FrameKey) -> PosedFrame:
        return self.get_sequence(frame_key).posed_frames[self.frame_indices[frame_key].frame_index]

    def list_observations(self, tracked: TrackedDefect) -> list[tuple[FrameKey, Observation]]:
        """Return the observations of all passes of `tracked`, each with the key of its frame."""
        return [
            (self.sequences[defect_pass.sequence_index].posed_frames[index].frame.key, observation)
            for defect_pass in tracked.passes
            for index, observation in defect_pass.observations
        ]

    def find_crop_key(self, tracked: TrackedDefect) -> str | None:
        """Return the cache key of the crop of the record's representative observation, if any."""
        defect = tracked.defect
        crop_keys = (
            observation.crop_key
            for frame_key, observation in self.list_observations(tracked)
            if frame_key == defect.frame_key
            and observation.label == defect.label
            and round_box(observation.box) == defect.box
        )
        return next(filter(None, crop_keys), None)
