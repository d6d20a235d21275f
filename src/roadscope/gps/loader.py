"""Reading a track from a GPS file, or from the telemetry that is embedded in a video."""

from collections.abc import Callable
from pathlib import Path

from av.stream import Discard

from roadscope.errors import UnreadableInputError
from roadscope.gps.formats.camm import parse_camm
from roadscope.gps.formats.delimited import parse_delimited
from roadscope.gps.formats.dji import parse_dji
from roadscope.gps.formats.gpmf import parse_diagonal_fov_deg, parse_gpmf
from roadscope.gps.formats.gpx import parse_gpx
from roadscope.gps.formats.mp4 import MetadataPacket, read_box
from roadscope.gps.formats.nmea import parse_nmea
from roadscope.gps.formats.novatek import read_novatek
from roadscope.gps.track import Track
from roadscope.media.video import get_start_time_s, open_container

MAX_FILE_MB = 100
TRACK_PARSERS: dict[str, Callable[[str], Track]] = {
    ".gpx": parse_gpx,
    ".nmea": parse_nmea,
    ".nma": parse_nmea,
    ".gps": parse_nmea,
    ".srt": parse_dji,
    ".csv": parse_delimited,
    ".tsv": parse_delimited,
}
_STREAM_PARSERS = {b"gpmd": parse_gpmf, b"camm": parse_camm}  # by the sample entry's FourCC


def read_track(path: Path) -> Track:
    """Read the GPS file at `path` with the parser for its extension.

    A file with another extension, such as `.txt` or `.log`, is parsed as NMEA if it contains NMEA
    sentences, and otherwise as delimited text.
    """
    if not path.is_file():
        raise UnreadableInputError("there is no such file")
    if path.stat().st_size > MAX_FILE_MB * 10**6:
        raise UnreadableInputError(f"it is over the limit of {MAX_FILE_MB} MB for a GPS file")
    text = path.read_text("utf-8-sig", "replace")
    if "\0" in text[:20]:
        raise UnreadableInputError("it is not UTF-8 text; save it as UTF-8")
    fallback_parser = parse_nmea if "RMC," in text or "GGA," in text else parse_delimited
    return TRACK_PARSERS.get(path.suffix.lower(), fallback_parser)(text)


def read_embedded_track(video_path: Path) -> Track | None:
    """Return the Novatek, GPMF or CAMM track in `video_path`, or None if it has no such data."""
    with video_path.open("rb") as file:
        if gps_box := read_box(file, b"moov", b"gps "):
            return read_novatek(file, gps_box)
        header = read_box(file, b"moov") or b""
    # In a sample entry, six reserved zero bytes follow the FourCC.
    parser = next((p for code, p in _STREAM_PARSERS.items() if code + bytes(6) in header), None)
    if parser is None:
        return None
    with open_container(video_path) as container:
        for stream in (*container.streams.video, *container.streams.audio):
            stream.discard = Discard.all
        start_s = next(map(get_start_time_s, container.streams.video), 0)
        return parser(
            MetadataPacket(
                time_s=float(packet.pts * packet.time_base) - start_s,
                duration_s=float((packet.duration or 0) * packet.time_base),
                data=bytes(packet),
            )
            for packet in container.demux(list(container.streams.data))
            if packet.pts is not None
        )


def read_embedded_fov_deg(video_path: Path) -> float | None:
    """Return the diagonal field of view in the metadata of `video_path`, or None if it has none."""
    with video_path.open("rb") as file:
        return parse_diagonal_fov_deg(read_box(file, b"moov", b"udta", b"GPMF") or b"")
