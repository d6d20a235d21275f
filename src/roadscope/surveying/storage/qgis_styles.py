"""The `layer_styles` table, from which QGIS styles each layer as it opens it."""

from collections.abc import Sequence
from typing import Any

from jinja2 import Environment, PackageLoader

from roadscope.labels import ASSET_LABELS, CONDITION_COLORS, DAMAGE_LABELS, get_label_color
from roadscope.surveying.structures.records import Defect, Survey


def build_style_rows(survey: Survey) -> list[dict[str, Any]]:
    """Return one row of `layer_styles` for each layer, keyed by column name."""
    templates = Environment(loader=PackageLoader(__package__, "."), autoescape=True)
    styles: dict[str, dict[str, Any]] = {
        "defects": _build_label_style(DAMAGE_LABELS, survey.defects),
        "segments": {"field": "condition", "colors": CONDITION_COLORS, "width": 1.6},
        "track": {"field": "'track'", "colors": {"track": (60, 60, 60)}, "width": 0.25},
        "assets": _build_label_style(ASSET_LABELS, survey.assets) | {"marker": "square"},
    }
    return [
        {
            "f_table_catalog": "",
            "f_table_schema": "",
            "f_table_name": layer,
            "f_geometry_column": "geom",
            "styleName": layer,
            "styleQML": templates.get_template("style.qml").render(style),
            "styleSLD": "",
            "useAsDefault": True,
            "description": "roadscope",
            "owner": "",
            "ui": "",
            "update_time": "",
        }
        for layer, style in styles.items()
    ]


def _build_label_style(base_labels: Sequence[str], records: Sequence[Defect]) -> dict[str, Any]:
    labels = dict.fromkeys([*base_labels, *(record.label for record in records)])
    return {"field": "label", "colors": {label: get_label_color(label) for label in labels}}
