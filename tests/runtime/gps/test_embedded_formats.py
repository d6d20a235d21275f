"""GPS data inside videos and photos: Novatek, CAMM, GPMF and EXIF.

Each format is tested on a file that is built from its specification, which needs no shared data.
"""

import io
import math
import struct
from contextlib import suppress
from datetime import UTC, date, datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

from roadscope.errors import UnreadableInputError
from roadscope.gps.formats.camm import parse_camm
from roadscope.gps.formats.exif import PhotoTags, read_photo_tags
from roadscope.gps.formats.gpmf import parse_gps_samples
from roadscope.gps.formats.mp4 import MetadataPacket, read_box
from roadscope.gps.formats.novatek import read_novatek
from roadscope.gps.loader import read_embedded_fov_deg, read_embedded_track

NOON_S = datetime(2026, 5, 24, 12, tzinfo=UTC).timestamp()


def build_box(box_type, *contents):
    body = b"".join(contents)
    return struct.pack(">I4s", len(body) + 8, box_type) + body


def build_metadata_mp4(fourcc, packets, user_data=b""):
    """Return an MP4 file with one metadata track, in which each of `packets` lasts one second."""
    file_type, packet_count = build_box(b"ftyp", b"isom", bytes(4)), len(packets)
    timing = struct.pack(">12x2I", 1000, 1000 * packet_count)  # time scale and duration
    sample_entry = build_box(fourcc, struct.pack(">6xH", 1))
    sample_table = build_box(
        b"stbl",
        build_box(b"stsd", struct.pack(">4xI", 1), sample_entry),
        build_box(b"stts", struct.pack(">4x3I", 1, packet_count, 1000)),
        build_box(b"stsc", struct.pack(">4x4I", 1, 1, packet_count, 1)),
        build_box(b"stsz", struct.pack(f">8xI{packet_count}I", packet_count, *map(len, packets))),
        build_box(b"stco", struct.pack(">4x2I", 1, len(file_type) + 8)),
    )
    media = build_box(
        b"mdia",
        build_box(b"mdhd", timing, bytes(4)),
        build_box(b"hdlr", bytes(8), b"meta", bytes(13)),
        build_box(b"minf", sample_table),
    )
    movie = build_box(
        b"moov",
        build_box(b"mvhd", timing, bytes(80)),
        build_box(b"trak", media),
        build_box(b"udta", user_data),
    )
    return file_type + build_box(b"mdat", *packets) + movie


def build_gpmf_record(key, *contents):
    body = b"".join(contents)
    return struct.pack(">4sxBH", key, 1, len(body)) + body + bytes(-len(body) % 4)


def build_gpmf_packet(*records):
    return build_gpmf_record(b"DEVC", build_gpmf_record(b"STRM", *records))


def build_gps5_packet(second, fix_type):
    """Return two samples, half a second apart, of a track north from (-8.25, 47.5)."""
    rows = [
        struct.pack(">5i", 475_000_000 + 1000 * second + offset, -82_500_000, 0, 0, 0)
        for offset in (0, 500)
    ]
    return build_gpmf_packet(
        build_gpmf_record(b"GPSF", struct.pack(">I", fix_type)),
        build_gpmf_record(b"GPSU", f"2605241200{second:02d}.000".encode()),
        build_gpmf_record(b"GPSP", struct.pack(">H", 150)),
        build_gpmf_record(b"SCAL", struct.pack(">5i", 10**7, 10**7, 1000, 1000, 100)),
        build_gpmf_record(b"GPS5", *rows),
    )


def build_gps9_packet(second, fix_type):
    """Return the same samples as `build_gps5_packet`."""
    days = (date(2026, 5, 24) - date(2000, 1, 1)).days
    rows = [
        struct.pack(">2i12x", 475_000_000 + time_ms, -82_500_000)
        + struct.pack(">2i2H", days, 43_200_000 + time_ms, 150, fix_type)
        for time_ms in (1000 * second, 1000 * second + 500)
    ]
    scales = struct.pack(">9i", 10**7, 10**7, 1000, 1000, 100, 1, 1000, 100, 1)
    return build_gpmf_packet(build_gpmf_record(b"SCAL", scales), build_gpmf_record(b"GPS9", *rows))


@pytest.mark.parametrize("padding", [4, 36])
def test_synthetic_novatek_video(tmp_path, padding):
    content, gps_box = build_box(b"ftyp", b"isom"), bytes(8)
    for second in range(4):
        block = build_box(
            b"free",
            b"GPS " + bytes(padding),
            struct.pack("<6I", 12, 0, second, 26, 5, 24),
            b"ASW\0" if second else b"V00\0",
            struct.pack("<4f", 4730 + second / 128, 830, 20, 0),
        )
        gps_box += struct.pack(">II", len(content), len(block))
        content += block
    content += build_box(b"moov", build_box(b"mvhd"), build_box(b"gps ", gps_box))
    (path := tmp_path / "v.mp4").write_bytes(content)
    track = read_embedded_track(path)
    assert track.times_s.tolist() == [1, 2, 3]
    assert track.video_start_utc_s == NOON_S
    assert track.lon_lat[1] == pytest.approx([-8.5, -47.5 - 2 / 128 / 60])


def test_synthetic_camm_video(tmp_path):
    packets = [
        struct.pack("<2xH3f", 2, 0, 0, 0),  # gyroscope
        struct.pack("<2xHdidd7f", 6, 0, 0, 10, 10, *[0] * 7),  # no lock
        struct.pack("<2xHdidd7f", 6, 0, 3, 47.5, 8.25, *[0] * 7),
        struct.pack("<2xH3d", 5, 47.5001, 8.25, 400),
    ]
    (path := tmp_path / "v.mp4").write_bytes(build_metadata_mp4(b"camm", packets))
    track = read_embedded_track(path)
    assert track.times_s.tolist() == [2, 3]
    assert track.lon_lat.tolist() == [[8.25, 47.5], [8.25, 47.5001]]


@pytest.mark.parametrize("build_packet", [build_gps5_packet, build_gps9_packet])
def test_synthetic_gopro_video(tmp_path, build_packet):
    packets = [
        build_packet(0, fix_type=0),
        build_packet(1, fix_type=3),
        build_packet(2, fix_type=3),
    ]
    settings = build_gpmf_record(b"DEVC", build_gpmf_record(b"ZFOV", struct.pack(">f", 133.5)))
    path = tmp_path / "v.mp4"
    path.write_bytes(build_metadata_mp4(b"gpmd", packets, build_box(b"GPMF", settings)))
    track = read_embedded_track(path)
    assert track.times_s.tolist() == [1, 1.5, 2, 2.5]
    assert track.lon_lat.tolist() == [
        [-8.25, lat] for lat in (47.5001, 47.50015, 47.5002, 47.50025)
    ]
    assert track.video_start_utc_s == NOON_S
    assert read_embedded_fov_deg(path) == 133.5


def test_synthetic_exif_photo(tmp_path):
    exif = Image.Exif()
    exif[IFD.GPSInfo] = {
        GPS.GPSLatitudeRef: "S",
        GPS.GPSLatitude: (47, 30, 36),
        GPS.GPSLongitudeRef: "W",
        GPS.GPSLongitude: (8, 15, 0),
        GPS.GPSImgDirection: 90,
    }
    exif[IFD.Exif] = {
        Base.DateTimeOriginal: "2026:05:24 14:00:00",
        Base.SubsecTimeOriginal: "25",
        Base.OffsetTimeOriginal: "+02:00",
        Base.FocalLengthIn35mmFilm: 35,
    }
    Image.new("RGB", (8, 8)).save(path := tmp_path / "a.jpg", exif=exif)
    tags = read_photo_tags(path)
    assert tags.lon_lat == pytest.approx((-8.25, -47.51), abs=1e-9)
    assert tags.bearing_rad == pytest.approx(math.pi / 2)
    assert tags.clock_s == NOON_S + 7200.25
    assert tags.utc_offset_s == 7200
    assert tags.diagonal_fov_deg == pytest.approx(63.4, abs=0.1)


def test_photo_without_exif_has_empty_tags(tmp_path):
    Image.new("RGB", (8, 8)).save(path := tmp_path / "a.jpg")
    assert read_photo_tags(path) == PhotoTags()


def test_real_gopro_files(shared_data):
    directory = shared_data / "samples" / "gopro"
    track = read_embedded_track(directory / "max-heromode.mp4")
    # The expected position is the file's location tag, which is independent of its GPMF stream.
    assert track.lon_lat[0] == pytest.approx([-117.3273, 33.1268], abs=1e-4)
    assert track.times_s[-1] == pytest.approx(10.5, abs=0.1)
    assert 100 < read_embedded_fov_deg(directory / "max-heromode.mp4") < 170
    gps9_samples = parse_gps_samples((directory / "hero11.raw").read_bytes())
    assert np.diff([sample.utc_s for sample in gps9_samples]) == pytest.approx(0.1, abs=0.01)
    gps5_samples = parse_gps_samples((directory / "hero6.raw").read_bytes())
    assert not any(sample.has_lock for sample in gps5_samples)


def test_real_exif_photo(shared_data):
    tags = read_photo_tags(shared_data / "samples" / "lund" / "01.jpg")
    assert tags.lon_lat == pytest.approx((13 + 11 / 60 + 43.4 / 3600, 55 + 41 / 60 + 53.4 / 3600))
    assert tags.diagonal_fov_deg == pytest.approx(63.4, abs=0.1)  # a 35 mm lens


FUZZ_TOKENS = [
    *(b"DEVC\0\1\0\x40", b"STRM\0\1\0\x30", b"GPS5l\x14\0\1", b"SCALl\4\0\1"),
    *(b"freeGPS ", b"ANE\0", bytes(8)),
]


@given(st.lists(st.sampled_from(FUZZ_TOKENS) | st.binary(max_size=12), max_size=20).map(b"".join))
def test_arbitrary_bytes_give_track_or_unreadable_input_error(data):
    assert isinstance(parse_gps_samples(data), list)
    assert len(read_box(io.BytesIO(data), b"moov", b"gps ") or b"") <= len(data)
    with suppress(UnreadableInputError):
        read_novatek(io.BytesIO(data), data)
    with suppress(UnreadableInputError):
        parse_camm([MetadataPacket(0, 1, data)])
