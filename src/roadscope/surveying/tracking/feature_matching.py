"""Associating detections in consecutive photos of unknown geometry, by matching ORB features."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from roadscope.boxes import Box, Size, box_iou
from roadscope.calibration.optical_flow import to_small_gray
from roadscope.errors import UnreadableInputError
from roadscope.media.image_file import Photo
from roadscope.surveying.manholes import get_tracking_label
from roadscope.surveying.structures.sequences import FrameSequence
from roadscope.surveying.tracking.ground_projection import GroundDetection
from roadscope.surveying.tracking.tracklets import Tracklet
from roadscope.utils.association import UnionFind

_MAX_KEYPOINTS = 1500
_MAX_DISTANCE_RATIO = 0.8  # Lowe's ratio test
_MIN_INLIERS = 12
_MIN_BOX_IOU = 0.3
# Fractions of the longer image edge.
_SEARCH_MARGIN_FRACTION = 0.08
_RANSAC_THRESHOLD_FRACTION = 0.006


class _Features(NamedTuple):
    points: np.ndarray  # (N, 2), in pixels of the full photo
    descriptors: np.ndarray | None


def match_photos(sequence: FrameSequence, detections: Sequence[GroundDetection]) -> list[Tracklet]:
    """Group `detections` by warping each box into the next photo and comparing it by IoU."""
    indices_by_frame = defaultdict(list)
    for index, detection in enumerate(detections):
        indices_by_frame[detection.frame_index].append(index)
    labels = [get_tracking_label(detection.observation.label) for detection in detections]
    get_features, groups = lru_cache(2)(_extract_features), UnionFind(len(detections))
    for frame_index, indices in indices_by_frame.items():
        unmatched = list(indices_by_frame.get(frame_index + 1, []))
        if not {labels[i] for i in indices} & {labels[i] for i in unmatched}:
            continue
        current, following = sequence.posed_frames[frame_index : frame_index + 2]
        point_pairs = _match_features(
            get_features(current.frame.source), get_features(following.frame.source)
        )
        for index in indices:
            box = detections[index].observation.box
            warped_box = _warp_box(box, point_pairs, current.camera.size)
            candidates = [i for i in unmatched if labels[i] == labels[index]]
            if warped_box is not None and candidates:
                candidate_boxes = np.array([detections[i].observation.box for i in candidates])
                ious = box_iou(warped_box, candidate_boxes)[0]
                if ious.max() > _MIN_BOX_IOU:
                    groups.union(index, candidates[ious.argmax()])
                    unmatched.remove(candidates[ious.argmax()])
    return [Tracklet(sequence, [detections[index] for index in group]) for group in groups]


def _extract_features(source: str) -> _Features:
    try:
        photo = Photo(Path(source))
        gray = to_small_gray(photo)
    except UnreadableInputError:
        return _Features(np.zeros((0, 2)), None)
    # Without contrast equalization, all keypoints lie on markings and the roadside, not on asphalt.
    gray = cv2.createCLAHE(clipLimit=3, tileGridSize=(6, 6)).apply(gray)
    detector = cv2.ORB.create(_MAX_KEYPOINTS, fastThreshold=10)
    keypoints, descriptors = detector.detectAndCompute(gray, None)
    scale = photo.size[0] / gray.shape[1]
    return _Features(np.array([keypoint.pt for keypoint in keypoints]) * scale, descriptors)


def _match_features(first: _Features, second: _Features) -> np.ndarray:
    """Return (N, 2, 2) pairs of a point in the first photo and its match in the second."""
    if first.descriptors is None or second.descriptors is None or len(second.descriptors) < 2:
        return np.zeros((0, 2, 2))
    neighbors = cv2.BFMatcher(cv2.NORM_HAMMING).knnMatch(first.descriptors, second.descriptors, k=2)
    point_pairs = [
        (first.points[best.queryIdx], second.points[best.trainIdx])
        for best, second_best in neighbors
        if best.distance < _MAX_DISTANCE_RATIO * second_best.distance
    ]
    return np.reshape(point_pairs, (-1, 2, 2))


def _warp_box(box: Box, point_pairs: np.ndarray, image_size: Size) -> np.ndarray | None:
    """Return `box` in the second photo as a (1, 4) array, or None if no affine transform fits.

    Only points near the box are used, since a vehicle's hood or a logo matches in any two photos.
    """
    margin_px, points = _SEARCH_MARGIN_FRACTION * max(image_size), point_pairs[:, 0]
    is_near = (points > np.subtract(box[:2], margin_px)) & (points < np.add(box[2:], margin_px))
    nearby_pairs = point_pairs[is_near.all(1)]
    if len(nearby_pairs) < _MIN_INLIERS:
        return None
    matrix, inlier_mask = cv2.estimateAffine2D(
        nearby_pairs[:, 0].copy(),
        nearby_pairs[:, 1].copy(),
        ransacReprojThreshold=_RANSAC_THRESHOLD_FRACTION * max(image_size),
    )
    if matrix is None or inlier_mask.sum() < _MIN_INLIERS:
        return None
    corners = np.array([(x, y, 1) for x in box[0::2] for y in box[1::2]]) @ matrix.T
    return np.r_[corners.min(0), corners.max(0)].clip(0, image_size * 2)[None]
