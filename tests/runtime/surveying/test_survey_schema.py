"""The stored survey is validated against its schema, which is independent of attribute names."""

import json
import os
import shutil
import sqlite3
import sys
import zlib
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

import pytest

import roadscope
from roadscope.reviewing.session import ReviewSession
from roadscope.surveying.storage.geopackage import open_for_editing
from roadscope.surveying.storage.store import read_survey_file
from roadscope.utils.codec import (
    FLOAT,
    Codec,
    Field,
    define_dataclass,
    define_dict,
    define_named_tuple,
)

from helpers.paths import RELEASED_DIRECTORY
from helpers.simulated_surveys import run_survey


@pytest.fixture
def database_path(tmp_path):
    return shutil.copyfile(RELEASED_DIRECTORY / "survey-2.gpkg", tmp_path / "survey.gpkg")


def execute_sql(path, script):
    with closing(open_for_editing(path)) as db:
        db.executescript(script)


@pytest.mark.parametrize(
    ("script", "expected_message"),
    [
        (
            "ALTER TABLE segments DROP COLUMN cracked_pct",
            "'segments': missing column 'cracked_pct'",
        ),
        ("ALTER TABLE defects RENAME COLUMN review TO checked", "missing column 'review'"),
        ("DROP TABLE track", "missing layer 'track'"),
        ("DELETE FROM survey_info WHERE key = 'sources_from'", "missing key 'sources_from'"),
        ("INSERT INTO survey_info (key, value) VALUES ('owner', '1')", "unknown key 'owner'"),
        (
            "UPDATE survey_info SET value = json_remove(value, '$.rating.min_coverage') "
            "WHERE key = 'settings'",
            "survey_info: missing key 'settings.rating.min_coverage'",
        ),
        (
            "UPDATE survey_info SET value = json_set(value, '$.frames', 3) WHERE key = 'remarks'",
            "survey_info: unknown key 'remarks.frames'",
        ),
        (
            "UPDATE survey_decisions SET json = json_remove(json, '$.box')",
            "survey_decisions: missing key 'box'",
        ),
        (
            "UPDATE survey_decisions SET json = json_set(json, '$.verdict', 'maybe')",
            "survey_decisions: Input should be .* at 'verdict'",
        ),
    ],
)
def test_schema_violation_is_rejected_by_name(database_path, script, expected_message):
    execute_sql(database_path, script)
    with pytest.raises(roadscope.RoadscopeError, match=f"survey format 2: .*{expected_message}"):
        read_survey_file(database_path.parent)


def test_renamed_evidence_key_is_rejected(database_path):
    with closing(sqlite3.connect(database_path)) as db, db:
        (compressed,) = db.execute("SELECT json_zlib FROM survey_evidence").fetchone()
        text = zlib.decompress(compressed).replace(b'"measured"', b'"is_measured"', 1)
        db.execute("UPDATE survey_evidence SET json_zlib = ?", (zlib.compress(text),))
    expected = "missing key 'findings.0.passes.0.measured', unknown key '.*is_measured'"
    with pytest.raises(roadscope.RoadscopeError, match=expected):
        read_survey_file(database_path.parent)


@pytest.mark.slow
def test_cache_entry_with_missing_key_is_rejected(survey_directory, simulated_drive):
    execute_sql(
        survey_directory / ".survey-cache.sqlite",
        "UPDATE results SET json = CAST(json_remove(CAST(json AS TEXT), '$.speed_up') AS BLOB)",
    )
    with pytest.raises(roadscope.RoadscopeError, match=r"missing key 'speed_up'.*delete it"):
        run_survey(simulated_drive, simulated_drive.video, survey_directory)


def test_users_columns_and_tables_survive_upgrade_and_decision(database_path):
    expected = read_survey_file(database_path.parent).survey
    execute_sql(
        database_path,
        """ALTER TABLE defects ADD COLUMN cost REAL; UPDATE defects SET cost = 120;
        ALTER TABLE segments ADD COLUMN ward TEXT; CREATE TABLE repairs AS SELECT 'May' AS month""",
    )
    assert read_survey_file(database_path.parent).survey == expected
    defect = expected.defects[0]
    with closing(ReviewSession(database_path.parent)) as session:
        session.record_decision((defect.source, defect.time_s), "accepted", defect.id, "pothole")
    with closing(sqlite3.connect(database_path)) as db:
        row = db.execute("SELECT label, cost FROM defects WHERE id = ?", (defect.id,)).fetchone()
        assert row == ("pothole", 120)
        assert db.execute("SELECT month FROM repairs").fetchall() == [("May",)]


def test_format_1_survey_that_was_upgraded_to_format_2_opens(database_path):
    expected = read_survey_file(database_path.parent).survey
    execute_sql(
        database_path,
        """DELETE FROM survey_info WHERE key = 'sources_from';
        UPDATE survey_info SET value = json_remove(value, '$.time_lapse') WHERE key = 'settings';
        INSERT INTO survey_info (key, value) VALUES ('best_frames_only', 'true')""",
    )
    assert read_survey_file(database_path.parent).survey == expected
    ReviewSession(database_path.parent).close()
    upgraded = read_survey_file(database_path.parent)
    assert upgraded.survey == expected
    assert upgraded.format_version == 3
    assert upgraded.metadata.best_frames_only is True


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs file names that are not UTF-8")
def test_file_names_that_are_not_utf8_are_stored(simulated_drive, tmp_path):
    video_path = shutil.copy(simulated_drive.clips[0], tmp_path / os.fsdecode(b"stra\xdfe.mp4"))
    gps_path = shutil.copy(simulated_drive.gpx, tmp_path / os.fsdecode(b"spur\xdf.gpx"))
    run_survey(simulated_drive, video_path, tmp_path / "out", gps=gps_path)
    with closing(ReviewSession(tmp_path / "out")) as session:
        session.record_decision(session.state.frame_keys[0], "checked")
    survey_file = read_survey_file(tmp_path / "out")
    assert survey_file.metadata.settings.gps == str(gps_path)
    assert survey_file.review.decisions[-1].source == video_path.as_posix()


@dataclass
class RenamedRecord:
    length_m: float = 0.0


class SwappedInterval(NamedTuple):
    high: float
    low: float


def test_renamed_attribute_fails_until_it_is_mapped_to_its_stored_key():
    with pytest.raises(TypeError, match=r"\['length', 'length_m'\]"):
        define_dataclass(RenamedRecord, [Field("length", FLOAT)])
    schema = define_dataclass(RenamedRecord, [Field("length", FLOAT, renamed_to="length_m")])
    codec = Codec("test", schema)
    assert json.loads(codec.encode_json(RenamedRecord(2.5))) == {"length": 2.5}
    assert codec.decode_json('{"length": 2.5}') == RenamedRecord(2.5)


def test_renamed_dictionary_key_is_not_written():
    codec = Codec("test", define_dict([Field("length", FLOAT)]))
    with pytest.raises(ValueError, match="length_m"):
        codec.encode({"length_m": 2.5})


def test_reordered_named_tuple_fails():
    with pytest.raises(TypeError, match="new format version"):
        define_named_tuple(SwappedInterval, {"low": FLOAT, "high": FLOAT})
