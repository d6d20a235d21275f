"""GoPro's GPMF telemetry: nested records with a key, a type, a size and a count."""

import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from roadscope.gps.formats.mp4 import MetadataPacket
from roadscope.gps.track import DAY_S, Fix, Track, to_epoch_s

_YEAR_2000_S = datetime(2000, 1, 1, tzinfo=UTC).timestamp()
_MIN_FIX_TYPE = 2  # a 2D fix
_MAX_DOP = 10.0  # dilution of precision
_GPS5 = struct.Struct(">5i")  # latitude, longitude, altitude, 2D speed, 3D speed
_GPS9 = struct.Struct(">7i2H")  # the same, then days since 2000, seconds, DOP, fix type


class GpsSample(NamedTuple):
    lon: float
    lat: float
    has_lock: bool
    utc_s: float | None


def parse_gpmf(packets: Iterable[MetadataPacket]) -> Track:
    fixes, sync_points = [], []
    for packet in packets:
        samples = parse_gps_samples(packet.data)
        for index, sample in enumerate(samples):
            if sample.has_lock:
                time_s = packet.time_s + packet.duration_s * index / len(samples)
                fixes.append(Fix(time_s, sample.lon, sample.lat))
                if sample.utc_s:
                    sync_points.append((time_s, sample.utc_s))
    return Track.from_video(fixes, sync_points)


def parse_gps_samples(data: bytes) -> list[GpsSample]:
    """Return the GPS9 samples in `data`, or else its GPS5 samples. A damaged stream is skipped."""
    gps5_samples: list[GpsSample] = []
    gps9_samples: list[GpsSample] = []
    for device in _find_records(data, b"DEVC"):
        for stream_data in _find_records(device, b"STRM"):
            stream = dict(_iterate_records(stream_data))
            with suppress(KeyError, ValueError, ZeroDivisionError, struct.error):
                if b"GPS9" in stream:
                    gps9_samples += _parse_gps9(stream)
                elif b"GPS5" in stream:
                    gps5_samples += _parse_gps5(stream)
    return gps9_samples or gps5_samples


def parse_diagonal_fov_deg(settings: bytes) -> float | None:
    """Return the field of view in the camera `settings`, which a GoPro stores in the `udta` box."""
    for device in _find_records(settings, b"DEVC"):
        value = dict(_iterate_records(device)).get(b"ZFOV", b"")
        if len(value) == 4 and 10 < (fov_deg := struct.unpack(">f", value)[0]) < 170:
            return float(fov_deg)
    return None


def _iterate_records(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the key and the body of each top-level record in `data`."""
    offset = 0
    while offset + 8 <= len(data):
        key, size, count = struct.unpack_from(">4sxBH", data, offset)
        yield key, data[offset + 8 : offset + 8 + size * count]
        offset += 8 + (size * count + 3) // 4 * 4


def _find_records(data: bytes, key: bytes) -> Iterator[bytes]:
    return (body for record_key, body in _iterate_records(data) if record_key == key)


def _unpack_scaled_rows(
    stream: dict[bytes, bytes], key: bytes, layout: struct.Struct
) -> list[list[float]]:
    scales = [scale for (scale,) in struct.iter_unpack(">i", stream[b"SCAL"])]
    rows = layout.iter_unpack(stream[key])
    return [[value / scale for value, scale in zip(row, scales, strict=True)] for row in rows]


def _has_lock(fix_type: float, dop: float) -> bool:
    return fix_type >= _MIN_FIX_TYPE and dop <= _MAX_DOP


def _parse_gps9(stream: dict[bytes, bytes]) -> list[GpsSample]:
    rows = _unpack_scaled_rows(stream, b"GPS9", _GPS9)
    return [
        GpsSample(lon, lat, _has_lock(fix_type, dop), _YEAR_2000_S + DAY_S * days + seconds)
        for lat, lon, *_, days, seconds, dop, fix_type in rows
    ]


def _parse_gps5(stream: dict[bytes, bytes]) -> list[GpsSample]:
    """Return the samples of `stream`, of which only the first has a UTC time."""
    dop = int.from_bytes(stream.get(b"GPSP", b"")) / 100
    has_lock = _has_lock(int.from_bytes(stream.get(b"GPSF", b"\3")), dop)
    utc_s = None
    with suppress(KeyError, ValueError):
        utc_s = to_epoch_s(datetime.strptime(stream[b"GPSU"].decode(), "%y%m%d%H%M%S.%f"))
    return [
        GpsSample(lon, lat, has_lock, None if index else utc_s)
        for index, (lat, lon, *_) in enumerate(_unpack_scaled_rows(stream, b"GPS5", _GPS5))
    ]
