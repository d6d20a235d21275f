"""Writing a survey's defects, segments and assets as CSV, XLSX, GeoJSON and shapefiles."""

import csv
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from zipfile import ZIP_DEFLATED, ZipFile

from pyogrio.errors import DataLayerError, DataSourceError
from xlsxwriter import Workbook
from xlsxwriter.exceptions import FileCreateError

from roadscope.errors import RoadscopeError
from roadscope.surveying.schema.columns import create_row_getter, get_column_names
from roadscope.surveying.storage.geopackage import replace_invalid_utf8, write_layer
from roadscope.surveying.storage.paths import SurveyPaths
from roadscope.surveying.structures.records import Defect, Segment, Survey
from roadscope.utils.files import write_atomically

EXTRA_FORMATS = ("geojson", "shapefile", "xlsx")
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
_SHAPEFILE_COLUMN_NAMES = {  # a shapefile's column names have at most 10 characters
    "position_error_m": "pos_err_m",
    "cracked_pct": "crack_pct",
    "longitudinal_m": "long_m",
    "transverse_m": "trans_m",
    "alligator_m2": "allig_m2",
}


class _Table(NamedTuple):
    layer: str
    record_type: type
    records: Sequence[Any]


def write_tables(survey_directory: Path, survey: Survey, extra_formats: Sequence[str]) -> None:
    """Write the defects, segments and assets as CSV, and in each of `extra_formats`."""
    paths = SurveyPaths(survey_directory)
    tables = [
        _Table("defects", Defect, survey.defects),
        _Table("segments", Segment, survey.segments),
        _Table("assets", Defect, survey.assets),
    ]
    try:
        for table in tables:
            _write_csv(paths.get_table_path(table.layer, "csv"), table)
            if "geojson" in extra_formats:
                _write_geojson(paths.get_table_path(table.layer, "geojson"), table)
            if "shapefile" in extra_formats:
                _write_zipped_shapefile(paths.get_table_path(table.layer, "shapefile"), table)
        if "xlsx" in extra_formats:
            _write_workbook(paths.workbook, tables)
    except (DataSourceError, DataLayerError, FileCreateError) as error:
        raise RoadscopeError(
            f"The tables in {survey_directory} cannot be written: {error}"
        ) from None


def _write_csv(path: Path, table: _Table) -> None:
    rows = map(create_row_getter(table.record_type), table.records)
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", newline="", encoding="utf-8") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(get_column_names(table.record_type))
        writer.writerows(map(_escape_formula, row) for row in rows)


def _escape_formula(value: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    if not isinstance(value, str):
        return value
    is_formula = value.lstrip(" ").startswith(_FORMULA_PREFIXES)
    return replace_invalid_utf8(f"'{value}" if is_formula else value)


def _write_geojson(path: Path, table: _Table) -> None:
    with write_atomically(path) as temporary_path:
        write_layer(temporary_path, *table, layer_options={"RFC7946": "YES"})


def _write_zipped_shapefile(path: Path, table: _Table) -> None:
    column_names = [
        _SHAPEFILE_COLUMN_NAMES.get(name, name) for name in get_column_names(table.record_type)
    ]
    with TemporaryDirectory() as temporary_directory, write_atomically(path) as temporary_path:
        write_layer(Path(temporary_directory, f"{table.layer}.shp"), *table, column_names)
        with ZipFile(temporary_path, "w", ZIP_DEFLATED) as archive:
            for member_path in sorted(Path(temporary_directory).iterdir()):
                archive.write(member_path, member_path.name)


def _write_workbook(path: Path, tables: Sequence[_Table]) -> None:
    with write_atomically(path) as temporary_path, Workbook(temporary_path) as workbook:
        for layer, record_type, records in tables:
            sheet, column_names = workbook.add_worksheet(layer), get_column_names(record_type)
            sheet.write_row(0, 0, column_names, workbook.add_format({"bold": True}))
            for row_index, row in enumerate(map(create_row_getter(record_type), records), 1):
                for column_index, value in enumerate(row):
                    if isinstance(value, str):
                        sheet.write_string(row_index, column_index, replace_invalid_utf8(value))
                    else:
                        sheet.write(row_index, column_index, value)
            sheet.freeze_panes(1, 0)
            sheet.autofilter(0, 0, len(records), len(column_names) - 1)
            sheet.autofit()
