"""Adding the `assets` layer to a survey of format 1 or 2.

It uses SQL, not GDAL, so that the whole upgrade is one transaction.
"""

import sqlite3

from roadscope.errors import RoadscopeError
from roadscope.surveying.schema.columns import get_column_names
from roadscope.surveying.storage.geopackage import replace_record
from roadscope.surveying.storage.qgis_styles import build_style_rows
from roadscope.surveying.structures.records import Defect, Survey


def add_assets_layer(db: sqlite3.Connection, survey: Survey) -> None:
    """Create and style the layer, and move `survey.assets` into it from the `defects` layer."""
    if db.execute("SELECT 1 FROM sqlite_master WHERE lower(name) = 'assets'").fetchone():
        raise RoadscopeError(
            "The survey has a layer named 'assets' that roadscope did not write, and roadscope "
            "needs that name. Rename the layer in your GIS."
        )
    column_types = dict(db.execute("SELECT name, type FROM pragma_table_info('defects')"))
    columns = ", ".join(f"{name} {column_types[name]}" for name in get_column_names(Defect))
    primary_key = "fid INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL"
    db.execute(f"CREATE TABLE assets ({primary_key}, geom POINT, {columns})")
    # A `last_change` later than that of `survey_info` would be detected as a GIS edit.
    db.execute(
        "INSERT INTO gpkg_contents (table_name, data_type, identifier, last_change, srs_id) "
        "SELECT 'assets', 'features', 'assets', last_change, 4326 FROM gpkg_contents "
        "WHERE table_name = 'survey_info'"
    )
    db.execute("INSERT INTO gpkg_geometry_columns VALUES ('assets', 'geom', 'POINT', 4326, 0, 0)")
    if db.execute("SELECT 1 FROM sqlite_master WHERE name = 'layer_styles'").fetchone():
        (style,) = (row for row in build_style_rows(survey) if row["f_table_name"] == "assets")
        placeholders = ", ".join(f":{name}" for name in style)
        db.execute(f"INSERT INTO layer_styles ({', '.join(style)}) VALUES ({placeholders})", style)
    for asset in survey.assets:
        replace_record(db, asset.id, asset)
