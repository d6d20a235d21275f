"""Records as GIS layers. GDAL writes a full layer; SQLite reads layers and updates single rows."""

import sqlite3
import struct
from collections.abc import Sequence
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from pyogrio import raw

from roadscope.labels import is_asset
from roadscope.surveying.schema.columns import (
    COLUMNS,
    create_row_getter,
    get_column_names,
    get_value_type,
)
from roadscope.surveying.structures.records import Defect, Segment, TrackLine
from roadscope.utils.codec import Field, SchemaError

_GEOMETRY_TYPES = {Defect: "Point", Segment: "LineString", TrackLine: "LineString"}
_GEOMETRY_HEADER = b"GP\x00\x01" + struct.pack("<i", 4326)  # little-endian, with no envelope
_ENVELOPE_BYTES = (0, 32, 48, 48, 64)  # indexed by bits 1 to 3 of the header's flags


def replace_invalid_utf8(text: str) -> str:
    """Return `text` with "?" for each byte of a file name that is not valid UTF-8."""
    return text.encode(errors="replace").decode()


def write_layer(
    path: Path,
    layer: str,
    record_type: type,
    records: Sequence[Any],
    column_names: Sequence[str] = (),
    **gdal_options: Any,
) -> None:
    """Write `records` in the format that GDAL infers from the extension of `path`.

    `column_names` replaces the stored column names of `record_type`, in order.
    """
    arrays, null_masks = [], []
    for column in COLUMNS[record_type]:
        value_type = get_value_type(column)
        values = list(map(attrgetter(column.attribute), records))
        null_masks.append(np.array([value is None for value in values], bool))
        if value_type is str:
            arrays.append(np.array([replace_invalid_utf8(value or "") for value in values], object))
        else:
            arrays.append(np.array([value or 0 for value in values], value_type))
    geometry = shapely.to_wkb(np.array([record.geometry for record in records], object))
    raw.write(
        path,
        geometry,
        arrays,
        column_names or get_column_names(record_type),
        field_mask=null_masks,
        layer=layer,
        geometry_type=_GEOMETRY_TYPES[record_type],
        crs="EPSG:4326",
        **gdal_options,
    )


def read_layer(
    db: sqlite3.Connection, layer: str, record_type: type, absent_columns: Sequence[Field] = ()
) -> list[Any]:
    """Return the records of `layer`, ignoring any column that a user added.

    `absent_columns` are those that the file's format version lacks; they take their defaults.
    Raises `SchemaError` if the layer or any other column is missing.
    """
    query = "SELECT lower(name) FROM pragma_table_info(?)"
    existing_names = {name for (name,) in db.execute(query, (layer,))}
    if not existing_names:
        raise SchemaError(f"missing layer {layer!r}")
    attributes = {c.key: c.attribute for c in COLUMNS[record_type] if c not in absent_columns}
    if record_type is not Defect:  # a Defect derives its geometry from `lat` and `lon`
        attributes["geom"] = "geometry"
    if missing_names := [repr(name) for name in attributes if name not in existing_names]:
        raise SchemaError(f"layer {layer!r}: missing column {', '.join(missing_names)}")
    records = []
    for row in db.execute(f"SELECT {', '.join(attributes)} FROM {layer} ORDER BY fid"):
        values = dict(zip(attributes.values(), row, strict=True))
        if "geometry" in values:
            values["geometry"] = _decode_geometry(values["geometry"])
        records.append(record_type(**values))
    return records


def _decode_geometry(blob: bytes) -> shapely.Geometry:
    envelope_bytes = _ENVELOPE_BYTES[blob[3] >> 1 & 7]
    return shapely.from_wkb(blob[len(_GEOMETRY_HEADER) + envelope_bytes :])


def open_for_editing(path: Path) -> sqlite3.Connection:
    """Connect to a GeoPackage, and register the functions that its spatial index triggers call."""

    def get_bound(bound_index: int, blob: bytes | None) -> float | None:
        return _decode_geometry(blob).bounds[bound_index] if blob else None

    db = sqlite3.connect(path, check_same_thread=False)
    db.create_function("ST_IsEmpty", 1, lambda blob: not blob or _decode_geometry(blob).is_empty)
    for bound_index, name in enumerate(("ST_MinX", "ST_MinY", "ST_MaxX", "ST_MaxY")):
        db.create_function(name, 1, partial(get_bound, bound_index))
    return db


def replace_record(db: sqlite3.Connection, record_id: str, record: Defect | None) -> None:
    """Store `record` in the layer that its label selects, and remove `record_id` from the other.

    With `record` None, remove `record_id` from both the `defects` and the `assets` layer.
    """
    for layer, holds_assets in (("defects", False), ("assets", True)):
        if record and is_asset(record.label) == holds_assets:
            upsert_row(db, layer, record)
        else:
            db.execute(f"DELETE FROM {layer} WHERE id = ?", (record_id,))


def upsert_row(db: sqlite3.Connection, layer: str, record: Defect | Segment) -> None:
    """Update the row of `layer` that has the id of `record`, or insert one."""
    names, geometry = [*get_column_names(type(record)), "geom"], record.geometry
    row = create_row_getter(type(record))(record)
    values = [replace_invalid_utf8(value) if isinstance(value, str) else value for value in row]
    values.append(_GEOMETRY_HEADER + geometry.wkb if geometry else None)
    assignments = ", ".join(f"{name} = ?" for name in names)
    cursor = db.execute(f"UPDATE {layer} SET {assignments} WHERE id = ?", [*values, record.id])
    if not cursor.rowcount:
        placeholders = ", ".join("?" * len(names))
        db.execute(f"INSERT INTO {layer} ({', '.join(names)}) VALUES ({placeholders})", values)
