"""Reading, writing and backing up `survey.gpkg`, the file that stores a survey."""

import json
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from pyogrio import raw
from pyogrio.errors import DataLayerError, DataSourceError

from roadscope.errors import RoadscopeError
from roadscope.surveying.schema.columns import REVIEW_COLUMNS
from roadscope.surveying.schema.decisions import DECISION_CODEC
from roadscope.surveying.schema.evidence import decode_evidence, encode_evidence
from roadscope.surveying.schema.info import decode_survey_info, encode_survey_info
from roadscope.surveying.schema.versions import (
    FIRST_VERSION_WITH_ASSETS,
    FIRST_VERSION_WITH_REVIEW,
    FORMAT_VERSION,
)
from roadscope.surveying.storage.assets_upgrade import add_assets_layer
from roadscope.surveying.storage.geopackage import (
    open_for_editing,
    read_layer,
    replace_record,
    upsert_row,
    write_layer,
)
from roadscope.surveying.storage.paths import SurveyPaths
from roadscope.surveying.storage.qgis_styles import build_style_rows
from roadscope.surveying.structures.decisions import Decision, Review
from roadscope.surveying.structures.metadata import SurveyMetadata
from roadscope.surveying.structures.records import Defect, Segment, Survey, TrackLine, split_records
from roadscope.utils.codec import SchemaError
from roadscope.utils.files import compute_content_hash, write_atomically

_CREATE_ASSETS_INDEX = "CREATE INDEX assets_by_id ON assets (id)"
# GDAL 3.6, which many QGIS installations use, warns about a GeoPackage version above 1.3.
_DATASET_OPTIONS = {"VERSION": "1.3"}


@dataclass(frozen=True)
class SurveyFile:
    """The contents of `survey.gpkg`. `format_version` is that of the file that was read."""

    survey: Survey = field(default_factory=Survey)
    metadata: SurveyMetadata = field(default_factory=SurveyMetadata)
    review: Review = field(default_factory=Review)
    format_version: int = FORMAT_VERSION


def require_geopackage(survey_directory: Path) -> Path:
    """Return the path of `survey.gpkg`, or raise `RoadscopeError` if the file does not exist."""
    paths = SurveyPaths(survey_directory)
    if not paths.has_survey():
        raise RoadscopeError(
            f"{survey_directory} holds no {paths.geopackage.name}. `roadscope survey` creates one."
        )
    return paths.geopackage


def read_survey_file(survey_directory: Path, *, load_evidence: bool = True) -> SurveyFile:
    """Read a survey of any released format.

    With `load_evidence` False, the evidence is still read if there are decisions, which need it.
    """
    path = require_geopackage(survey_directory)
    try:
        with closing(sqlite3.connect(path)) as db:
            db.execute("BEGIN")  # read a consistent snapshot while a review may be writing
            rows = db.execute("SELECT key, value FROM survey_info")
            info = {key: json.loads(value) for key, value in rows}
            version = info["format_version"]
            if version > FORMAT_VERSION:
                raise RoadscopeError(
                    f"{path} has survey format {version}, and this roadscope reads up to "
                    f"{FORMAT_VERSION}. Upgrade roadscope."
                )
            survey, metadata = decode_survey_info(info)
            survey = _read_layers(db, survey, version)
            review = _read_review(db, survey, version, load_evidence)
            return SurveyFile(survey, metadata, review, version)
    except SchemaError as error:
        raise RoadscopeError(
            f"{path} does not match survey format {version}: {error}. Undo that change to the "
            "file, or survey into another directory."
        ) from None
    except sqlite3.Error, zlib.error, LookupError, TypeError, ValueError:
        raise RoadscopeError(
            f"{path} is not a roadscope survey, or is damaged. Move it, or choose another "
            "directory."
        ) from None


def _read_layers(db: sqlite3.Connection, survey: Survey, version: int) -> Survey:
    """Return `survey` with the records of each layer."""
    absent_columns = REVIEW_COLUMNS if version < FIRST_VERSION_WITH_REVIEW else ()
    defects = read_layer(db, "defects", Defect, absent_columns)
    if version >= FIRST_VERSION_WITH_ASSETS:
        assets = read_layer(db, "assets", Defect)
    else:  # a custom model's assets were stored as defects
        defects, assets = split_records(defects)
    segments, track = read_layer(db, "segments", Segment), read_layer(db, "track", TrackLine)
    return replace(survey, defects=defects, segments=segments, track=track, assets=assets)


def _read_review(
    db: sqlite3.Connection, survey: Survey, version: int, load_evidence: bool
) -> Review:
    if version < FIRST_VERSION_WITH_REVIEW:
        if not load_evidence:
            return Review()
        # Only this format needs the tracking code, so the import is deferred.
        from roadscope.surveying.storage.migrations import reconstruct_evidence

        return Review(evidence=reconstruct_evidence(survey))
    rows = db.execute("SELECT json FROM survey_decisions ORDER BY id")
    decisions = [DECISION_CODEC.decode_json(text) for (text,) in rows]
    if not load_evidence and not decisions:
        return Review()
    (compressed,) = db.execute("SELECT json_zlib FROM survey_evidence").fetchone()
    return Review(decisions, decode_evidence(zlib.decompress(compressed)))


def write_survey_file(survey_directory: Path, survey_file: SurveyFile) -> None:
    """Atomically replace `survey.gpkg` with `survey_file`, in the current format."""
    survey = survey_file.survey
    with (
        write_atomically(SurveyPaths(survey_directory).geopackage) as temporary_path,
        _convert_write_errors(survey_directory),
    ):
        write_layer(
            temporary_path, "defects", Defect, survey.defects, dataset_options=_DATASET_OPTIONS
        )
        write_layer(temporary_path, "segments", Segment, survey.segments)
        write_layer(temporary_path, "track", TrackLine, survey.track)
        write_layer(temporary_path, "assets", Defect, survey.assets)
        _write_table(temporary_path, "survey_info", _build_info_rows(survey, survey_file.metadata))
        _write_table(temporary_path, "layer_styles", build_style_rows(survey))
        with closing(sqlite3.connect(temporary_path)) as db, db:
            _add_review_tables(db, survey_file.review)
            db.execute(_CREATE_ASSETS_INDEX)


def _build_info_rows(survey: Survey, metadata: SurveyMetadata) -> list[dict[str, Any]]:
    info = encode_survey_info(survey, metadata)
    return [{"key": key, "value": json.dumps(value)} for key, value in info.items()]


def _write_table(path: Path, name: str, rows: Sequence[Mapping[str, Any]]) -> None:
    """Write a table without geometry. The keys of the first row name the columns."""
    columns = [[row[key] for row in rows] for key in rows[0]]
    arrays = [np.array(c, object if isinstance(c[0], str) else None) for c in columns]
    raw.write(path, None, arrays, list(rows[0]), layer=name)


def _add_review_tables(db: sqlite3.Connection, review: Review) -> None:
    db.execute("CREATE TABLE survey_evidence (id INTEGER PRIMARY KEY, json_zlib BLOB)")
    compressed = zlib.compress(encode_evidence(review.evidence), level=1)
    db.execute("INSERT INTO survey_evidence VALUES (1, ?)", (compressed,))
    db.execute("CREATE TABLE survey_decisions (id INTEGER PRIMARY KEY, json TEXT)")
    _append_decisions(db, review.decisions)
    db.execute("CREATE INDEX defects_by_id ON defects (id)")


def _append_decisions(db: sqlite3.Connection, decisions: Iterable[Decision]) -> None:
    rows = [(DECISION_CODEC.encode_json(decision),) for decision in decisions]
    db.executemany("INSERT INTO survey_decisions (json) VALUES (?)", rows)


class SurveyEditor:
    """Updates `survey.gpkg` in place, which preserves the layers and columns that a user added.

    `survey_file` is the file's current content. A file of an older format is upgraded first.
    """

    def __init__(self, survey_directory: Path, survey_file: SurveyFile) -> None:
        self._survey_directory = survey_directory
        with _convert_write_errors(survey_directory):
            self._db = open_for_editing(SurveyPaths(survey_directory).geopackage)
            if survey_file.format_version < FORMAT_VERSION:
                try:
                    self._upgrade_format(survey_file)
                except BaseException:
                    self.close()
                    raise

    def close(self) -> None:
        self._db.close()

    def write_change(
        self,
        records: Mapping[str, Defect | None],
        segments: Iterable[Segment],
        new_decisions: Iterable[Decision],
        undone_count: int,
    ) -> None:
        """Write one review step in one transaction.

        `records` maps an id to its new record, or to None if the record is to be deleted. The last
        `undone_count` decisions are removed from the log, and `new_decisions` are appended.
        """
        with _convert_write_errors(self._survey_directory), self._db as db:
            db.execute(
                "DELETE FROM survey_decisions WHERE id IN "
                "(SELECT id FROM survey_decisions ORDER BY id DESC LIMIT ?)",
                (undone_count,),
            )
            _append_decisions(db, new_decisions)
            for record_id, record in records.items():
                replace_record(db, record_id, record)
            for segment in segments:
                upsert_row(db, "segments", segment)

    def _upgrade_format(self, survey_file: SurveyFile) -> None:
        survey, metadata = survey_file.survey, survey_file.metadata
        with self._db as db:
            db.execute("BEGIN")
            if survey_file.format_version < FIRST_VERSION_WITH_REVIEW:
                for column in ("start_s REAL", "end_s REAL", "review TEXT"):
                    db.execute(f"ALTER TABLE defects ADD COLUMN {column}")
                _add_review_tables(db, survey_file.review)
                metadata = replace(metadata, best_frames_only=True)
            add_assets_layer(db, survey)
            db.execute(_CREATE_ASSETS_INDEX)
            db.execute("DELETE FROM survey_info")
            db.executemany(
                "INSERT INTO survey_info (key, value) VALUES (:key, :value)",
                _build_info_rows(survey, metadata),
            )


def has_gis_edits(survey_directory: Path) -> bool:
    """Return whether a GIS has changed or added a layer since the survey was written.

    This compares the `last_change` timestamps of the layers, which a review does not update.
    """
    with closing(sqlite3.connect(require_geopackage(survey_directory))) as db:
        timestamps = dict(db.execute("SELECT table_name, last_change FROM gpkg_contents"))
    timestamps.pop("layer_styles", None)
    return max(timestamps.values()) > timestamps["survey_info"]


def back_up_geopackage(survey_directory: Path) -> str:
    """Copy `survey.gpkg` within `survey_directory`, and return the file name of the copy."""
    paths = SurveyPaths(survey_directory)
    backup_path = paths.get_backup_path(compute_content_hash(paths.geopackage))
    with (
        write_atomically(backup_path) as temporary_path,
        _convert_write_errors(survey_directory),
        closing(sqlite3.connect(paths.geopackage)) as source_db,
        closing(sqlite3.connect(temporary_path)) as backup_db,
    ):
        # A file copy would miss the edits that an open GIS still holds in the journal.
        source_db.backup(backup_db)
    return backup_path.name


@contextmanager
def _convert_write_errors(survey_directory: Path) -> Iterator[None]:
    """Convert an SQLite or GDAL error, such as a full disk or a lock, into a `RoadscopeError`."""
    try:
        yield
    except (sqlite3.Error, DataSourceError, DataLayerError) as error:
        path = SurveyPaths(survey_directory).geopackage
        raise RoadscopeError(f"{path} cannot be written: {error}") from None
