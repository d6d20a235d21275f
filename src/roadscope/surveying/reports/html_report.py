"""Rendering `report.html`, and the template loading and map data that the review page shares."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import shapely
from jinja2 import ChoiceLoader, Environment, PackageLoader
from markupsafe import Markup

from roadscope.labels import CONDITION_COLORS, DAMAGE_LABELS, POTHOLE, get_label_color
from roadscope.surveying.reports.caveats import format_caveats
from roadscope.surveying.schema.columns import create_row_getter, get_column_names
from roadscope.surveying.structures.measurements import CRACK_BAND_M
from roadscope.surveying.structures.records import Condition, Defect, Segment, Survey, TrackLine
from roadscope.utils.files import write_text

_WORST_SEGMENT_COUNT = 10
_MODEL_HASH_LENGTH = 12


def write_html_report(
    path: Path, survey: Survey, model_sha256: str, rejected_count: int = 0
) -> None:
    """Write the report. `rejected_count` is the number of defects that a reviewer rejected."""
    lengths_m = dict.fromkeys(CONDITION_COLORS, 0.0)
    for segment in survey.segments:
        lengths_m[segment.condition] += segment.to_m - segment.from_m
    page = render_page(
        "report.html",
        __package__,
        survey=survey,
        reviewed_count=sum(defect.review is not None for defect in survey.defects),
        rejected_count=rejected_count,
        data=_build_report_data(survey),
        lengths_m=lengths_m,
        pothole_count=sum(defect.label == POTHOLE for defect in survey.defects),
        crack_band_m=CRACK_BAND_M,
        worst_segments=_select_worst_segments(survey.segments),
        caveats=format_caveats(survey),
        version=version("roadscope"),
        model_hash=model_sha256[:_MODEL_HASH_LENGTH],
    )
    write_text(path, page)


def render_page(template_name: str, package: str, **context: Any) -> str:
    """Render a template with `context` as one page that inlines its scripts and styles.

    Files are searched in the `assets` directory of `package`, and then in that of the report.
    """
    loader = ChoiceLoader([PackageLoader(name, "assets") for name in (package, __package__)])
    environment = Environment(loader=loader, autoescape=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}

    def read_asset(name: str) -> Markup:
        return Markup(loader.get_source(environment, name)[0])

    return environment.get_template(template_name).render(read_asset=read_asset, **context)


def build_map_data(survey: Survey) -> dict[str, Any]:
    """Return the segments, lines and condition colors that `map.js` draws."""
    return {
        "segments": _build_table(Segment, survey.segments),
        "segmentLines": _list_lat_lon_lines(survey.segments),
        "trackLines": _list_lat_lon_lines(survey.track),
        "conditions": {name: f"rgb{color}" for name, color in CONDITION_COLORS.items()},
    }


def _build_report_data(survey: Survey) -> dict[str, Any]:
    return build_map_data(survey) | {
        "defects": _build_table(Defect, survey.defects),
        "labels": _list_label_colors(survey.defects),
        "assets": _build_table(Defect, survey.assets),
        "assetLabels": _list_label_colors(survey.assets),
        "rating": survey.rating.model_dump(),
    }


def _select_worst_segments(segments: Sequence[Segment]) -> list[tuple[int, Segment]]:
    """Return the poor and fair segments that the report lists, worst first, with their indices."""

    def get_severity(index: int) -> tuple[bool, float | None, int | None]:
        segment = segments[index]
        return segment.condition == Condition.POOR, segment.cracked_pct, segment.potholes

    indices = [i for i, s in enumerate(segments) if s.condition in (Condition.POOR, Condition.FAIR)]
    indices.sort(key=get_severity, reverse=True)
    return [(index, segments[index]) for index in indices[:_WORST_SEGMENT_COUNT]]


def _build_table(record_type: type, records: Sequence[Any]) -> dict[str, Any]:
    """Return `records` as column names and rows, whose JSON is a third the size of objects."""
    columns = [name for name in get_column_names(record_type) if not name.startswith("box_")]
    return {"columns": columns, "rows": list(map(create_row_getter(record_type, columns), records))}


def _list_lat_lon_lines(records: Sequence[Segment | TrackLine]) -> list[list[list[float]]]:
    """Return the vertices of each record in Leaflet's order, (latitude, longitude)."""
    return [shapely.get_coordinates(r.geometry)[:, ::-1].round(6).tolist() for r in records]


def _list_label_colors(records: Sequence[Defect]) -> list[tuple[str, str]]:
    """Return each label that occurs in `records` with its CSS color, damage classes first."""
    present = {record.label for record in records}
    ordered = dict.fromkeys([*DAMAGE_LABELS, *sorted(present)])
    return [(label, f"rgb{get_label_color(label)}") for label in ordered if label in present]
