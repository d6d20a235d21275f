"""Defect ids that are unique in a survey and stable across reruns."""

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np
import shapely

from roadscope.geometry.local_projection import LocalProjection
from roadscope.surveying.structures.records import Defect
from roadscope.surveying.tracking.pass_merging import MAX_GPS_OFFSET_M


def compute_defect_id(text: str) -> str:
    return "D-" + hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]


def assign_defect_ids(
    records: Sequence[Defect], previous_records: Sequence[Defect], reserved_ids: Iterable[str] = ()
) -> list[str]:
    """Return a unique id for each of `records`, none of which is in `reserved_ids`.

    A record with a new id takes that of a nearby one of `previous_records` with the same label,
    if no other record has it.
    """
    ids, used_ids = [], set(reserved_ids)
    for record in records:
        defect_id = record.id
        while defect_id in used_ids:
            defect_id = compute_defect_id(defect_id)
        ids.append(defect_id)
        used_ids.add(defect_id)

    previous_ids = {record.id for record in previous_records}
    new_indices = [
        index
        for index, record in enumerate(records)
        if ids[index] not in previous_ids and record.lat is not None
    ]
    unmatched = [r for r in previous_records if r.id not in used_ids and r.lat is not None]
    for i, j in _find_nearby_pairs([records[index] for index in new_indices], unmatched):
        index, previous = new_indices[i], unmatched[j]
        if (
            records[index].label == previous.label
            and ids[index] not in previous_ids
            and previous.id not in used_ids
        ):
            ids[index] = previous.id
            used_ids.add(previous.id)
    return ids


def _find_nearby_pairs(first: Sequence[Defect], second: Sequence[Defect]) -> list[list[int]]:
    """Return the index pairs of located records within `MAX_GPS_OFFSET_M`, nearest first."""
    if not first or not second:
        return []
    first_lon_lat, second_lon_lat = (
        np.array([(record.lon, record.lat) for record in records], float)
        for records in (first, second)
    )
    projection = LocalProjection(first_lon_lat[0])
    first_points = shapely.points(projection.project(first_lon_lat))
    second_points = shapely.points(projection.project(second_lon_lat))
    pairs = shapely.STRtree(second_points).query(first_points, "dwithin", MAX_GPS_OFFSET_M)
    distances_m = shapely.distance(first_points[pairs[0]], second_points[pairs[1]])
    return pairs.T[np.argsort(distances_m)].tolist()
