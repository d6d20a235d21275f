"""Reading road centerlines from a GIS file."""

import math
import warnings
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely
from pyogrio import list_layers, raw
from pyogrio.errors import DataLayerError, DataSourceError
from pyproj import CRS, Transformer
from pyproj.exceptions import ProjError

from roadscope.errors import RoadscopeError
from roadscope.geometry.local_projection import LocalProjection
from roadscope.roads.centerline import Road

ROAD_SUFFIXES = (".gpkg", ".shp", ".geojson", ".json", ".zip")
_ID_FIELDS = (
    "road_id",
    "roadid",
    "id",
    "osm_id",
    "osmid",
    "segment_id",
    "link_id",
    "objectid",
    "fid",
)
_NAME_FIELDS = ("name", "road_name", "roadname", "fullname", "street", "streetname")
_MAX_PART_GAP_M = 0.01


@dataclass(frozen=True)
class RoadFile:
    """The features of a roads file. `lines` holds their shapely geometries, in `crs`."""

    ids: list[str]
    names: list[str | None]
    lines: np.ndarray
    crs: CRS

    def count_invalid_lines(self) -> int:
        return int((shapely.get_dimensions(self.lines) != 1).sum())

    def project_roads(self, projection: LocalProjection) -> list[Road]:
        """Return a road in the meters of `projection` for each continuous part of each feature."""
        transform = Transformer.from_crs(self.crs, projection.crs, always_xy=True).transform
        roads, end_chainages_m = [], defaultdict[str, float](float)
        lines = shapely.transform(self.lines, transform, interleaved=False)
        for road_id, name, line in zip(self.ids, self.names, lines, strict=True):
            for part in _split_continuous_parts(line):
                if 0 < part.length < math.inf:
                    roads.append(Road(road_id, part, name, end_chainages_m[road_id]))
                    end_chainages_m[road_id] += part.length
        return roads


def _split_continuous_parts(line: shapely.Geometry | None) -> list[shapely.LineString]:
    """Return the parts of `line` in file order, with consecutive parts joined where they touch."""
    if isinstance(line, shapely.LineString):
        return [line]
    polylines: list[list[tuple[float, ...]]] = []
    for part in line.geoms if isinstance(line, shapely.MultiLineString) else []:
        if polylines and math.dist(polylines[-1][-1], part.coords[0]) < _MAX_PART_GAP_M:
            polylines[-1] += part.coords[1:]
        else:
            polylines.append(list(part.coords))
    return [shapely.LineString(polyline) for polyline in polylines]


def read_roads(path: Path, id_field: str | None = None, crs: str | None = None) -> RoadFile:
    """Read the only line layer of `path`, or raise `RoadscopeError`.

    `id_field` and `crs` are the `road_id` and `roads_crs` of `survey`. By default, ids come from
    the first field that has a customary name, and the CRS comes from the file.
    """
    if not path.is_file():
        raise RoadscopeError(f"There is no roads file at {path}.")
    if path.suffix.lower() not in ROAD_SUFFIXES:
        raise RoadscopeError(f"roads must be a GeoPackage, a shapefile or GeoJSON, got {path}.")
    try:
        with warnings.catch_warnings(action="ignore"):
            metadata, feature_ids, wkb, columns = raw.read(
                path, layer=_find_line_layer(path), force_2d=True, return_fids=True
            )
        if not (crs or metadata["crs"]):
            raise RoadscopeError(
                f"{path} does not specify its CRS. Pass roads_crs (--roads-crs), such as EPSG:2232."
            )
        source_crs = CRS.from_user_input(crs or metadata["crs"])
        Transformer.from_crs(source_crs, "EPSG:4326")  # raises for a local engineering CRS
    except UnicodeDecodeError:
        raise RoadscopeError(f"The text in {path} is not in its declared encoding.") from None
    except (DataSourceError, DataLayerError, ProjError) as error:
        raise RoadscopeError(f"The roads in {path} cannot be read: {error}") from None
    lines = shapely.from_wkb(wkb, on_invalid="ignore")
    if not (shapely.get_dimensions(lines) == 1).any():
        raise RoadscopeError(f"{path} contains no valid lines.")
    if source_crs.is_geographic and (np.abs(shapely.get_coordinates(lines)) > 360).any():
        raise RoadscopeError(
            f"The CRS of {path} is in degrees, but its coordinates exceed 360. Pass the correct "
            "CRS as roads_crs (--roads-crs)."
        )
    fields = dict(zip(map(str.lower, metadata["fields"]), columns, strict=True))
    fields.setdefault("fid", feature_ids)
    if id_field and id_field.lower() not in fields:
        raise RoadscopeError(
            f"{path} has no field {id_field!r}. road_id (--road-id) must be one of: "
            f"{', '.join(metadata['fields'])}."
        )
    id_fields = [id_field.lower()] if id_field else _ID_FIELDS
    id_values = next(fields[name] for name in id_fields if name in fields)
    names = next((fields[name] for name in _NAME_FIELDS if name in fields), [None] * len(lines))
    ids = [
        _format_value(value) or f"feature {feature_id}"
        for value, feature_id in zip(id_values, feature_ids, strict=True)
    ]
    return RoadFile(ids, [_format_value(name) for name in names], lines, source_crs)


def _find_line_layer(path: Path) -> str:
    layers = [
        name
        for name, geometry_type in list_layers(path)
        if geometry_type and ("Line" in geometry_type or geometry_type == "Unknown")
    ]
    if len(layers) != 1:
        raise RoadscopeError(f"{path} must contain exactly one layer of lines, got {layers}.")
    return layers[0]


def _format_value(value: object) -> str | None:
    """Return a field's `value` as text. An integer column with a null is read as floats."""
    if isinstance(value, float) and (math.isnan(value) or value.is_integer()):
        return None if math.isnan(value) else str(int(value))
    return None if value is None else str(value)
