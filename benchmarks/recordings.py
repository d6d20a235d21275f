"""1080p inputs for the benchmarks, from the drive simulator. Existing files are reused."""

from fractions import Fraction
from pathlib import Path

import av

from roadscope.geometry.camera import Camera
from roadscope.gps.track import Fix
from roadscope.media.image_file import save_image
from roadscope.simulation.drive import write_gpx
from roadscope.simulation.ground_truth import create_damaged_drive
from roadscope.simulation.renderer import Renderer

FRAME_SIZE = (1920, 1080)
FRAME_RATE = 30
LOOP_DURATION_S = 5
SPEED_M_S = 50 / 3.6
_DRIVE = create_damaged_drive(
    90, gap_m=25, camera=Camera(FRAME_SIZE, 1.35, 6, 90), speed_m_s=SPEED_M_S
)


def create_loop_video(work_directory: Path) -> Path:
    """Write 5 s of H.264 at 15 Mbit/s with one keyframe per second, and its frames as JPEGs."""
    path, temporary_path = work_directory / "loop.mp4", work_directory / "loop.partial.mp4"
    if path.exists():
        return path
    renderer = Renderer(_DRIVE)
    (work_directory / "frames").mkdir(parents=True, exist_ok=True)
    with av.open(temporary_path, "w") as container:
        options = {"b": "15M", "minrate": "15M", "maxrate": "15M", "bufsize": "15M", "g": "30"}
        stream = container.add_stream("h264", FRAME_RATE, options | {"preset": "veryfast"})
        stream.codec_context.width, stream.codec_context.height = FRAME_SIZE
        for index in range(LOOP_DURATION_S * FRAME_RATE):
            pixels = renderer.render_frame(index / FRAME_RATE)
            save_image(pixels, work_directory / "frames" / f"{index:03d}.jpg")
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    return temporary_path.rename(path)


def create_photos(work_directory: Path, photo_count: int) -> Path:
    """Return a directory of `photo_count` hard links to the frames of the loop video."""
    create_loop_video(work_directory)
    photo_directory = work_directory / f"photos-{photo_count}"
    frame_paths = sorted((work_directory / "frames").iterdir())
    if not photo_directory.exists():
        photo_directory.mkdir()
        for index in range(photo_count):
            frame_path = frame_paths[index % len(frame_paths)]
            (photo_directory / f"{index:05d}.jpg").hardlink_to(frame_path)
    return photo_directory


def create_video(work_directory: Path, duration_s: int) -> Path:
    """Repeat the loop video for `duration_s`, with a GPX sidecar that goes north at 50 km/h."""
    path = work_directory / f"video-{duration_s}s.mp4"
    if path.exists():
        return path
    with av.open(create_loop_video(work_directory)) as loop, av.open(path, "w") as container:
        container.metadata["creation_time"] = _DRIVE.start_time.isoformat()
        source = loop.streams.video[0]
        stream = container.add_stream_from_template(source)
        for start_s in range(0, duration_s, LOOP_DURATION_S):
            offset_ticks = int(Fraction(start_s) / source.time_base)
            loop.seek(0)
            packets = [packet for packet in loop.demux(source) if packet.dts is not None]
            for packet in packets[: (duration_s - start_s) * FRAME_RATE]:
                assert packet.pts is not None and packet.dts is not None
                packet.pts, packet.dts = packet.pts + offset_ticks, packet.dts + offset_ticks
                packet.stream = stream
                container.mux(packet)
    points_m = [(0, SPEED_M_S * time_s) for time_s in range(duration_s + 1)]
    fixes = [
        Fix(_DRIVE.start_time.timestamp() + time_s, lon=lon, lat=lat)
        for time_s, (lon, lat) in enumerate(_DRIVE.road.projection.unproject(points_m).tolist())
    ]
    write_gpx(fixes, path.with_suffix(".gpx"))
    return path
