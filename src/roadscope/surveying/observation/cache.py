"""The inference cache, which lets a rerun process only new inputs."""

import hashlib
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Protocol

from roadscope.calibration.priors import CameraPriors
from roadscope.errors import RoadscopeError
from roadscope.gps.trajectory import Trajectory
from roadscope.surveying.schema.versions import CACHE_VERSION
from roadscope.utils.codec import SchemaError

# The model's hash, the engine's name, and the score threshold of each class.
type DetectorIdentity = tuple[str, str, dict[str, float]]


def compute_photo_key(content_hash: str, detector_identity: DetectorIdentity) -> str:
    return _hash_key_parts(repr(content_hash), repr(detector_identity))


def compute_clip_key(
    content_hash: str,
    trajectory: Trajectory | None,
    camera_priors: CameraPriors,
    detector_identity: DetectorIdentity,
) -> str:
    """Return a clip's entry key. The trajectory and the camera decide which frames are sampled."""
    fingerprint = trajectory and trajectory.compute_fingerprint()
    priors_text = ", ".join(f"{name}={value!r}" for name, value in camera_priors)
    return _hash_key_parts(
        repr(content_hash),
        repr(fingerprint),
        f"KnownCamera({priors_text})",  # existing caches were keyed with this text
        repr(detector_identity),
    )


def _hash_key_parts(*parts: str) -> str:
    text = f"({CACHE_VERSION}, ({', '.join(parts)}))"
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def format_crop_key(entry_key: str, name: str) -> str:
    return f"{entry_key}/{name}"


class CropStore(Protocol):
    def add_crop(self, entry_key: str, name: str, jpeg: bytes) -> str:
        """Store `jpeg` as a crop of the cache entry `entry_key`, and return the crop's key."""
        ...


class InferenceCache:
    """A SQLite file with an entry for each clip or photo, committed together with its crops."""

    def __init__(self, path: Path) -> None:
        self._connection = sqlite3.connect(path)
        self._connection.executescript(
            """
            PRAGMA auto_vacuum = FULL;
            CREATE TABLE IF NOT EXISTS results (key TEXT PRIMARY KEY, json BLOB);
            CREATE TABLE IF NOT EXISTS crops (id TEXT PRIMARY KEY, key TEXT, jpeg BLOB);
            """
        )
        self._used_keys: set[str] = set()

    def read_entry(self, entry_key: str) -> bytes | None:
        """Return the entry's JSON, or None on a miss. Either way, `entry_key` counts as used."""
        self._used_keys.add(entry_key)
        query = "SELECT json FROM results WHERE key = ?"
        row = self._connection.execute(query, (entry_key,)).fetchone()
        return row and row[0]

    def write_entry(self, entry_key: str, json: bytes) -> None:
        self._connection.execute("REPLACE INTO results VALUES (?, ?)", (entry_key, json))

    def add_crop(self, entry_key: str, name: str, jpeg: bytes) -> str:
        crop_key = format_crop_key(entry_key, name)
        self._connection.execute("REPLACE INTO crops VALUES (?, ?, ?)", (crop_key, entry_key, jpeg))
        return crop_key

    def read_crop(self, crop_key: str) -> bytes:
        query = "SELECT jpeg FROM crops WHERE id = ?"
        return self._connection.execute(query, (crop_key,)).fetchone()[0]

    def commit(self) -> None:
        self._connection.commit()

    def remove_unused_entries(self) -> None:
        """Delete each entry that `read_entry` was not called for, and its crops."""
        rows = self._connection.execute("SELECT key FROM results").fetchall()
        self._connection.execute("CREATE TEMP TABLE unused (key TEXT PRIMARY KEY)")
        unused_rows = [row for row in rows if row[0] not in self._used_keys]
        self._connection.executemany("INSERT INTO unused VALUES (?)", unused_rows)
        self._connection.execute("DELETE FROM crops WHERE key IN unused")
        self._connection.execute("DELETE FROM results WHERE key IN unused")
        self._connection.commit()

    def close(self) -> None:
        self._connection.close()


@contextmanager
def open_cache(path: Path) -> Iterator[InferenceCache]:
    """Yield the cache at `path`, and convert its database and schema errors to `RoadscopeError`."""
    try:
        with closing(InferenceCache(path)) as cache:
            yield cache
    except (sqlite3.Error, SchemaError) as error:
        raise RoadscopeError(
            f"{path} cannot be used: {error}. If it is damaged, delete it."
        ) from None
