"""The assumptions and omissions of a survey, as text for the report and the console."""

from collections import Counter, defaultdict
from statistics import median

from roadscope.geometry.camera import ParameterOrigin
from roadscope.labels import is_event
from roadscope.surveying.structures.records import Survey

_PARAMETER_FORMATS = {
    "height_m": ("height", "{:.2f} m"),
    "pitch_deg": ("pitch", "{:.1f}°"),
    "hfov_deg": ("field of view", "{:.0f}°"),
}
_ORIGIN_DESCRIPTIONS = {
    ParameterOrigin.GIVEN: "given",
    ParameterOrigin.METADATA: "from the file",
    ParameterOrigin.ESTIMATED: "estimated from the images",
    ParameterOrigin.ASSUMED: "assumed",
}


def format_caveats(survey: Survey) -> list[str]:
    """Return one line for each assumption, each type of skipped data, and each distinct note."""
    diagnostics, lines = survey.remarks, _format_cameras(survey)
    if diagnostics.frames_unlocated:
        lines.append(
            f"{diagnostics.frames_unlocated:,} of {diagnostics.frames_used:,} frames have no "
            "position. Their defects are listed, but are not on the map or in any rating."
        )
    if unmeasured_count := sum(
        d.length_m is None and not is_event(d.label) for d in survey.defects
    ):
        lines.append(
            f"{unmeasured_count:,} of {len(survey.defects):,} defects have no size: the camera's "
            "mounting is unknown (--camera gives it), or they were too far away."
        )
    if diagnostics.frames_rejected:
        lines.append(f"Frames skipped: {_format_counts(diagnostics.frames_rejected)}.")
    if diagnostics.sightings_dropped:
        lines.append(f"Detections discarded: {_format_counts(diagnostics.sightings_dropped)}.")
    if diagnostics.dropped_fixes:
        lines.append(
            f"GPS fixes discarded as invalid or implausible: {diagnostics.dropped_fixes:,}."
        )
    return lines + list(dict.fromkeys(diagnostics.notes))


def _format_cameras(survey: Survey) -> list[str]:
    """Return a line with the median parameters of each group of cameras.

    Cameras are grouped by image size and by the origins of their parameters.
    """
    camera_groups = defaultdict(list)
    for camera in survey.cameras.values():
        origins = tuple(
            camera.origins.get(name, ParameterOrigin.GIVEN) for name in _PARAMETER_FORMATS
        )
        is_mounting_assumed = camera.is_assumed("height_m") and camera.is_assumed("pitch_deg")
        if survey.track or not is_mounting_assumed:
            camera_groups[camera.size, origins].append(camera)
    lines = []
    for ((width, height), origins), cameras in camera_groups.items():
        parts = []
        for (name, (title, value_format)), origin in zip(
            _PARAMETER_FORMATS.items(), origins, strict=True
        ):
            value = median(getattr(camera, name) for camera in cameras)
            parts.append(f"{title} {value_format.format(value)} ({_ORIGIN_DESCRIPTIONS[origin]})")
        lines.append(f"Camera, {width}×{height}: {', '.join(parts)}.")
    return lines


def _format_counts(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in counts.most_common())
