"""The boxes and metadata packets of an MP4 file."""

import os
import struct
from typing import BinaryIO, NamedTuple

_MAX_BOX_BYTES = 16 * 2**20


class MetadataPacket(NamedTuple):
    """One packet of a video's metadata stream. `time_s` is relative to the first frame."""

    time_s: float
    duration_s: float
    data: bytes


def read_box(file: BinaryIO, *box_path: bytes) -> bytes | None:
    """Return the body of the box at `box_path`, such as `moov`, `udta`, `GPMF`, or None."""
    start, end = 0, file.seek(0, os.SEEK_END)
    for expected_type in box_path:
        while True:
            file.seek(start)
            header = file.read(16)
            if len(header) < 8 or start + 8 > end:
                return None
            size, box_type = struct.unpack_from(">I4s", header)
            header_size = 16 if size == 1 else 8
            size = int.from_bytes(header[8:]) if size == 1 else size or end - start
            if size < header_size or start + size > end:
                return None
            if box_type == expected_type:
                start, end = start + header_size, start + size
                break
            start += size
    file.seek(start)
    return file.read(min(end - start, _MAX_BOX_BYTES))
