"""Removing duplicates where GPS is lost or regained: frames on both sides show the same road."""

from collections.abc import Sequence
from itertools import chain, pairwise

from roadscope.geometry.camera import compute_sampling_step_m
from roadscope.geometry.interval import Interval
from roadscope.surveying.structures.sequences import FrameSequence
from roadscope.surveying.tracking.tracklets import Tracklet

_MAX_GAP_ALONG_M = 3.0
_MAX_GAP_ACROSS_M = 0.7


def drop_duplicates_at_gaps(
    sequences: Sequence[FrameSequence], tracklets_by_sequence: Sequence[list[Tracklet]]
) -> list[Tracklet]:
    """Return all tracklets, except unlocated ones that duplicate a located one in the same clip."""
    tracklets = dict(zip(sequences, tracklets_by_sequence, strict=True))
    for first, second in pairwise(sequences):
        last_frame = first.posed_frames[-1]
        is_same_clip = last_frame.frame.source == second.posed_frames[0].frame.source
        if not is_same_clip or first.is_located == second.is_located:
            continue
        step_m = compute_sampling_step_m(last_frame.camera)
        boundary_m = float(first.route.stations_m[-1]) + step_m / 2
        located, unlocated, offset_m = (
            (first, second, boundary_m) if first.is_located else (second, first, -boundary_m)
        )
        tracklets[unlocated] = [
            tracklet
            for tracklet in tracklets[unlocated]
            if not any(_is_duplicate(tracklet, other, offset_m) for other in tracklets[located])
        ]
    return list(chain.from_iterable(tracklets.values()))


def _is_duplicate(tracklet: Tracklet, other: Tracklet, offset_m: float) -> bool:
    """Return whether `tracklet`, moved by `offset_m` along the route, coincides with `other`."""
    along = Interval(tracklet.along.start + offset_m, tracklet.along.end + offset_m)
    return (
        tracklet.label == other.label
        and along.compute_gap(other.along) < _MAX_GAP_ALONG_M
        and tracklet.across.compute_gap(other.across) < _MAX_GAP_ACROSS_M
    )
