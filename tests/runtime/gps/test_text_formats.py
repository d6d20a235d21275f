"""GPS files in text formats: NMEA, BlackVue, CSV, GPX and DJI subtitles."""

from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from roadscope.errors import UnreadableInputError
from roadscope.gps.formats.delimited import parse_delimited
from roadscope.gps.formats.nmea import parse_nmea
from roadscope.gps.loader import TRACK_PARSERS, read_track
from roadscope.gps.track import TrackClock

NOON_S = datetime(2026, 5, 24, 12, tzinfo=UTC).timestamp()


def format_sentence(body):
    checksum = 0
    for byte in body.encode():
        checksum ^= byte
    return f"${body}*{checksum:02X}"


def format_rmc(time, lat_minutes, status="A", date="240526"):
    position = f"47{lat_minutes:07.4f},S,00830.0000,W"
    return format_sentence(f"GPRMC,{time},{status},{position},20.0,0.0,{date},,,A")


@pytest.mark.parametrize(
    ("file_name", "lines"),
    [
        ("t.csv", ["time,lat,lon", "23:59:58,47,8", "23:59:59,47.0001,8", "00:00:00,47.0002,8"]),
        (
            "t.nmea",
            [
                format_rmc("235958", 0),
                format_rmc("235959", 0),
                format_rmc("000000", 0, date="250526"),
            ],
        ),
    ],
)
def test_times_increase_across_midnight(tmp_path, file_name, lines):
    (tmp_path / file_name).write_text("\n".join(lines))
    assert np.diff(read_track(tmp_path / file_name).times_s).tolist() == [1, 1]


def test_oversized_file_is_rejected_before_reading(tmp_path):
    with (path := tmp_path / "t.gpx").open("wb") as sparse_file:
        sparse_file.truncate(10**12)
    with pytest.raises(UnreadableInputError, match="limit of 100 MB"):
        read_track(path)
    path.unlink()


def test_gpx_with_xml_entities_is_rejected(tmp_path):
    (path := tmp_path / "t.gpx").write_text('<!DOCTYPE gpx [<!ENTITY e "x">]><gpx>&e;</gpx>')
    with pytest.raises(UnreadableInputError, match="entities"):
        read_track(path)


def test_gpx_joins_segments_and_skips_points_without_time_or_fix(tmp_path):
    (path := tmp_path / "t.gpx").write_text("""
<gpx version="1.1" xmlns="http://www.topografix.com/GPX/1/1"><trk>
  <trkseg>
    <trkpt lat="47.5" lon="-8.25"><time>2026-05-24T12:00:00Z</time></trkpt>
    <trkpt lat="47.5001" lon="-8.25"><time>2026-05-24T12:00:01Z</time><fix>none</fix></trkpt>
    <trkpt lat="47.5001" lon="-8.25"/>
  </trkseg>
  <trkseg><trkpt lat="47.5002" lon="-8.25"><time>2026-05-24T14:00:02+02:00</time></trkpt></trkseg>
</trk></gpx>""")
    track = read_track(path)
    assert track.clock == TrackClock.UTC
    assert (track.times_s - NOON_S).tolist() == [0, 2]
    assert track.lon_lat.tolist() == [[-8.25, 47.5], [-8.25, 47.5002]]


@pytest.mark.parametrize(
    "cue_template",
    [
        "[iso : 100] [latitude: {lat}] [longitude: {lon}] [altitude: 12.3]",
        "[latitude : {lat}] [longtitude : {lon}]",
        "HOME(-8.2400,47.4900) 2026.05.24 12:00:00\nGPS({lon},{lat},16) BAROMETER:1.9",
        "F/5.6, SS 400, RTK ({lon}, {lat}, 18), HOME (-8.2400, 47.4900, 3.1m)",
    ],
)
def test_dji_subtitles_give_one_fix_per_distinct_position(tmp_path, cue_template):
    cues = [
        f"{index + 1}\n00:01:0{index // 2},{index % 2 * 500:03d} --> 00:01:09,000\n"
        + cue_template.format(lon=-8.25, lat=lat)
        for index, lat in enumerate([47.5, 47.5, 47.5001, 47.5001, 47.5001, 47.5002])
    ]
    (path := tmp_path / "DJI_0001.SRT").write_text("\n\n".join(cues))
    track = read_track(path)
    assert track.clock == TrackClock.VIDEO
    assert track.times_s.tolist() == [60, 61, 62.5]
    assert track.lon_lat.tolist() == [[-8.25, 47.5], [-8.25, 47.5001], [-8.25, 47.5002]]


def test_nmea_skips_sentences_without_lock_or_with_bad_checksum():
    lines = [
        "receiver log",
        format_rmc("120000", 30.0),
        format_rmc("120001", 30.005, status="V"),
        format_rmc("120002", 30.01).replace("4730.01", "4730.02"),
        format_rmc("120003.50", 30.015),
    ]
    track = parse_nmea("\r\n".join(lines))
    assert (track.times_s - NOON_S).tolist() == [0, 3.5]
    assert track.lon_lat[0].tolist() == [-8.5, -47.5]


def test_gga_only_log_uses_time_of_day_across_midnight():
    body = "GPGGA,{},4730.0000,N,00830.0000,E,1,08,0.9,5.0,M,46.9,M,,"
    track = parse_nmea("\n".join(format_sentence(body.format(t)) for t in ("235959", "000001")))
    assert track.clock == TrackClock.TIME_OF_DAY
    assert np.diff(track.times_s).tolist() == [2]


def test_blackvue_times_are_relative_to_clip_start():
    camera_ms = int(NOON_S + 7200) * 1000
    lines = [f"[{camera_ms}]{format_rmc('120000', 30, status='V')}"]
    lines += [f"[{camera_ms + 1000 * t}]{format_rmc(f'12000{t}', 30 + t / 200)}" for t in (2, 3, 4)]
    track = parse_nmea("\n\n".join(lines))
    assert track.clock == TrackClock.VIDEO
    assert track.times_s.tolist() == [2, 3, 4]
    assert track.video_start_utc_s == NOON_S
    assert track.lon_lat[0] == pytest.approx([-8.5, -47.5 - 0.01 / 60], abs=1e-9)


def test_csv_with_hemisphere_columns_and_millisecond_times():
    track = parse_delimited(
        "time_ms,LATITUDE,N/S,LONGITUDE,E/W\n0,39.7,S,104.9,W\n500,39.7,S,104.9,W"
    )
    assert track.times_s.tolist() == [0, 0.5]
    assert track.lon_lat[0].tolist() == [-104.9, -39.7]


@pytest.mark.parametrize(
    "text",
    [
        f"date,time,timestamp,lat,lon\n24.05.2026,14:00:00,{NOON_S},47.5,-8.25\n"
        f"24.05.2026,14:00:01,{NOON_S + 1},47.5001,-8.25",
        "Time (local),Time (UTC),lat,lon\n2026-05-24 14:00:00,2026-05-24 12:00:00,47.5,-8.25\n"
        "2026-05-24 14:00:01,2026-05-24 12:00:01,47.5001,-8.25",
        "Time (local),lat,lon\n2026-05-24 12:00:00,47.5,-8.25\n2026-05-24 12:00:01,47.5001,-8.25",
        "time,lat,lon\n46166.5,47.5,-8.25\n46166.5000115741,47.5001,-8.25",
        "time,lat,lon\n2026-05-24T12:00:00Z,47.5,-8.25\n2026-05-24T12:00:01Z,47.5001,-8.25\n",
        "Trip 4\n\nLongitude;Latitude;Date;Time\n-8,25;47,5;24.05.2026;12:00:00\n;;;\n"
        "-8,25;47,5001;24.05.2026;12:00:01\n",
        f"Timestamp (ms)\tGPS Lat\tlng\n{NOON_S * 1000:.0f}\t47.5 N\t8.25 W\n"
        f"{NOON_S * 1000 + 1000:.0f}\t47.5001 N\t8.25 W",
        'UTC,latitude (deg),longitude (deg),fix\n"5/24/2026 12:00:00 PM",47.5,-8.25,3\n'
        "5/24/2026 12:00:01 PM,47.5001,-8.25,3\n5/24/2026 12:00:02 PM,47.5002,-8.25,0\n",
        "time,lat,lon\n2026-05-24 14:00:01+02:00,47.5001,-8.25\n"
        "2026-05-24 14:00:00+02:00,47.5,-8.25",
    ],
)
def test_csv_dialects_give_the_same_track(tmp_path, text):
    (tmp_path / "t.csv").write_text(text, "utf-8-sig")
    track = read_track(tmp_path / "t.csv")
    assert (track.times_s - NOON_S).tolist() == [0, 1]
    assert track.lon_lat.tolist() == [[-8.25, 47.5], [-8.25, 47.5001]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,lat,lon\n04/05/2026 12:00:00,47,8\n04/05/2026 12:00:01,47,8", "day or month first"),
        ("lat,lon\n47,8", "no time column"),
        ("time,lat,lon\n1,47,5,8,25", "line 2 has more cells"),
        ("time,lat,lon\n1,47,8\n2,47°30'1\",8", "line 3"),
    ],
)
def test_invalid_csv_error_names_the_cause(text, message):
    with pytest.raises(UnreadableInputError, match=message):
        parse_delimited(text)


@pytest.mark.parametrize(
    ("name", "lon", "lat"),
    [
        ("dji/air2s.srt", 2.234156, 41.424724),
        ("dji/mavic_mini.SRT", -121.7458, 48.0771),
        ("dji/mavic_pro.SRT", 149.0251, -20.2533),
        ("dji/p4_rtk.SRT", -58.851745, -34.237922),
        ("nmea/Garmin-GPS15.txt", -81 - 52.2565 / 60, 41 + 24.758 / 60),
        ("nmea/Navibe-GM720.txt", 24 + 53.5376 / 60, 60 + 13.06 / 60),
        ("gpx/around-visnjan-with-car.gpx", 13.71421, 45.273519),
    ],
)
def test_real_logs_start_at_the_position_in_their_text(shared_data, name, lon, lat):
    track = read_track(shared_data / "samples" / name)
    assert track.lon_lat[0] == pytest.approx([lon, lat], abs=1e-6)


FUZZ_TOKENS = [
    *("time,lat,lon\n", ",", ";", "\n", '"', "47.5", "1e999", "12:00:00", "2026-05-24 "),
    *("$GPRMC,", "A", "00:00:01,000 -->", "GPS(1,2", "<gpx>", "<trk><trkseg><trkpt lat='1'"),
    *("[1700000000000]", "99"),
]


@given(st.lists(st.sampled_from(FUZZ_TOKENS) | st.text(max_size=3), max_size=25).map("".join))
def test_arbitrary_text_gives_sorted_track_or_unreadable_input_error(text):
    for parse_track in set(TRACK_PARSERS.values()):
        with suppress(UnreadableInputError):
            assert (np.diff(parse_track(text).times_s) > 0).all()
