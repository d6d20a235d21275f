"""Released survey files give the values that roadscope 0.5.0 gave for them.

The `*.golden.json` files were written by that release, and are never regenerated.
"""

import json
import shutil
import sqlite3
import zlib
from contextlib import closing

import pytest

from roadscope.surveying.schema.observations import CLIP_CODEC, PHOTO_CODEC
from roadscope.surveying.storage.store import read_survey_file, write_survey_file

from helpers.paths import RELEASED_DIRECTORY
from helpers.survey_values import compute_rerated_values, read_opened_values, to_plain_data

FORMAT_2_NAMES = ["survey-2", "survey-2-mixed"]
NAMES = ["survey-1", *FORMAT_2_NAMES]


def flatten_values(value, path=""):
    """Return the leaves of nested lists and dictionaries by their paths."""
    if not value or not isinstance(value, list | dict):
        return {path: repr(value) if isinstance(value, list | dict) else value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {
        leaf: item
        for key, child in items
        for leaf, item in flatten_values(child, f"{path}/{key}").items()
    }


def assert_matches_golden(name, actual):
    golden = json.loads((RELEASED_DIRECTORY / f"{name}.golden.json").read_text())
    expected = {key: golden[key] for key in actual}
    assert flatten_values(actual) == {
        path: pytest.approx(value, rel=1e-9, abs=1e-7) if isinstance(value, float) else value
        for path, value in flatten_values(expected).items()
    }


def read_raw_tables(path):
    """Return the stored values, read without roadscope."""
    with closing(sqlite3.connect(path)) as db:
        (evidence,) = db.execute("SELECT json_zlib FROM survey_evidence").fetchone()
        info = {
            key: json.loads(text) for key, text in db.execute("SELECT key, value FROM survey_info")
        }
        tables = {
            "info": {key: info[key] for key in info.keys() - {"format_version", "model"}},
            "evidence": json.loads(zlib.decompress(evidence)),
            "decisions": [
                json.loads(t) for (t,) in db.execute("SELECT json FROM survey_decisions")
            ],
        }
        for layer in ("defects", "segments", "track"):
            columns = db.execute("SELECT name, type FROM pragma_table_info(?)", (layer,)).fetchall()
            names = ", ".join(name for name, _ in columns if name not in ("fid", "geom"))
            tables[layer] = [columns, db.execute(f"SELECT {names} FROM {layer}").fetchall()]
    return tables


@pytest.fixture
def survey_directory(tmp_path, name):
    shutil.copyfile(RELEASED_DIRECTORY / f"{name}.gpkg", tmp_path / "survey.gpkg")
    return tmp_path


@pytest.mark.parametrize("name", NAMES)
def test_opened_values_match_golden(survey_directory, name):
    assert_matches_golden(name, read_opened_values(survey_directory))


@pytest.mark.parametrize("name", NAMES)
def test_rerated_values_match_golden(survey_directory, name):
    assert_matches_golden(name, compute_rerated_values(survey_directory))


@pytest.mark.parametrize("name", FORMAT_2_NAMES)
def test_rewriting_preserves_every_stored_key_and_value(survey_directory, name):
    expected = read_raw_tables(survey_directory / "survey.gpkg")
    write_survey_file(survey_directory, read_survey_file(survey_directory))
    assert read_raw_tables(survey_directory / "survey.gpkg") == expected


@pytest.mark.parametrize(("entry_type", "codec"), [("clip", CLIP_CODEC), ("photo", PHOTO_CODEC)])
def test_cache_entry_is_read_and_rewritten_unchanged(entry_type, codec):
    golden = json.loads((RELEASED_DIRECTORY / "cache-2.golden.json").read_text())
    entry = golden[f"{entry_type}_entry"]
    value = codec.decode_bytes(json.dumps(entry).encode())
    assert to_plain_data(value) == golden[f"{entry_type}_values"]
    assert json.loads(codec.encode_bytes(value)) == entry
