import struct
import sys
from contextlib import closing, nullcontext
from fractions import Fraction

import av
import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageOps

from roadscope.errors import RoadscopeError, UnreadableInputError
from roadscope.media.discovery import find_inputs
from roadscope.media.image_file import Photo
from roadscope.media.resize import resize_image
from roadscope.media.video import Video
from roadscope.media.video_writer import VideoWriter
from roadscope.utils.files import create_generated_directory


def create_quadrant_image(width=96, height=64):
    colors = np.uint8([[(200, 30, 30), (30, 200, 30)], [(30, 30, 200), (128, 128, 128)]])
    return colors.repeat(height // 2, 0).repeat(width // 2, 1)


def compute_mean_error(actual, expected):
    return np.abs(actual.astype(int) - expected).mean()


def write_video(path, frames, times_s):
    with closing(VideoWriter(path, Fraction(10))) as writer:
        for pixels, time_s in zip(frames, times_s, strict=True):
            writer.write_frame(pixels, time_s)


def write_scrolling_video(path, frame_count, codec, options):
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 10, options, width=96, height=64)
        for shift in range(frame_count):
            pixels = np.roll(create_quadrant_image(), shift, 1)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_exif_orientation_is_applied(tmp_path, orientation, suffix):
    stored_image, exif = Image.fromarray(create_quadrant_image()), Image.Exif()
    exif[0x0112] = orientation
    stored_image.save(tmp_path / f"a{suffix}", exif=exif)
    stored_image.getexif()[0x0112] = orientation
    upright = np.asarray(ImageOps.exif_transpose(stored_image))

    photo = Photo(tmp_path / f"a{suffix}")
    assert photo.size == upright.shape[1::-1]
    assert compute_mean_error(photo.read_pixels(), upright) < 6
    half_size = (photo.size[0] // 2, photo.size[1] // 2)
    assert compute_mean_error(photo.read_pixels(half_size), upright[::2, ::2]) < 8


def test_png_orientation_after_pixel_data_is_ignored(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(create_quadrant_image()).save(path := tmp_path / "a.png", exif=exif)
    data = path.read_bytes()
    first, last = (data.index(chunk) - 4 for chunk in (b"eXIf", b"IDAT"))
    path.write_bytes(data[:first] + data[last:-12] + data[first:last] + data[-12:])
    assert np.array_equal(Photo(path).read_pixels(), create_quadrant_image())


@pytest.mark.parametrize("size", [(301, 203), (150, 100), (64, 32), (32, 16)])
def test_jpeg_decoding_matches_pillow(tmp_path, size):
    noise = np.random.default_rng(0).integers(0, 255, (203, 301, 3), np.uint8)
    Image.fromarray(noise).save(tmp_path / "a.jpg")
    with Image.open(tmp_path / "a.jpg") as image:
        image.draft("RGB", size)
        expected = resize_image(np.asarray(image), size)
    assert compute_mean_error(Photo(tmp_path / "a.jpg").read_pixels(size), expected) < 1


def test_sixteen_bits_are_scaled_not_clipped(tmp_path):
    Image.fromarray(np.full((8, 8), 0x8000, np.uint16)).save(tmp_path / "deep.png")
    assert (Photo(tmp_path / "deep.png").read_pixels() == 128).all()


@pytest.mark.parametrize(
    ("mode", "image_format"),
    [
        ("CMYK", "JPEG"),
        ("RGBA", "PNG"),
        ("P", "PNG"),
        ("L", "JPEG"),
        ("LA", "PNG"),
        ("RGB", "HEIF"),
    ],
)
def test_image_format_is_detected_from_content(tmp_path, mode, image_format):
    pillow_heif.register_heif_opener()
    image, path = Image.fromarray(create_quadrant_image()), tmp_path / "Straße [1] 道路.JPG"
    (image.quantize() if mode == "P" else image.convert(mode)).save(path, image_format)
    expected = image.convert("L").convert("RGB") if mode[0] == "L" else image
    assert find_inputs([tmp_path]).files == [path]
    assert compute_mean_error(Photo(path).read_pixels(), np.asarray(expected)) < 4


def test_missing_heic_decoder_error_names_install_command(tmp_path, monkeypatch):
    (tmp_path / "a.jpg").write_bytes(b"\0\0\0\x18ftypheic" + bytes(99))
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(UnreadableInputError, match="pip install pillow-heif"):
        Photo(tmp_path / "a.jpg")


@pytest.mark.filterwarnings("ignore:Image size")
@pytest.mark.parametrize(
    ("edge_length", "is_allowed"), [(14_200, True), (16_000, False), (60_000, False)]
)
def test_pixel_limit_allows_200_megapixels_and_is_checked_on_the_header(
    tmp_path, edge_length, is_allowed
):
    Image.new("L", (8, 8)).save(path := tmp_path / "a.bmp")
    data = path.read_bytes()
    path.write_bytes(data[:18] + struct.pack("<2i", edge_length, edge_length) + data[26:])
    with (
        nullcontext() if is_allowed else pytest.raises(UnreadableInputError, match="250 megapixels")
    ):
        assert Photo(path).size == (edge_length, edge_length)


@pytest.mark.slow
def test_real_photos_are_decoded_upright(shared_data):
    directory = shared_data / "samples" / "photos"
    upright, rotated = (
        Photo(directory / f"Landscape_{n}.jpg").read_pixels((90, 60)) for n in (1, 6)
    )
    assert compute_mean_error(upright, rotated) < 4
    heic = Photo(directory / "IMG_5195.HEIC")
    assert heic.read_pixels().shape[1::-1] == heic.size


@pytest.mark.parametrize(
    ("byte_count", "message"), [(0, "empty"), (5, "not an image"), (900, "truncated")]
)
def test_unreadable_photo_error_names_the_cause(tmp_path, byte_count, message):
    path = tmp_path / "a.jpg"
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8)).save(path)
    path.write_bytes(b"hello" if byte_count == 5 else path.read_bytes()[:byte_count])
    with pytest.raises(UnreadableInputError, match=message):
        Photo(path).read_pixels()


def test_downscaling_preserves_thin_line_at_any_offset():
    for column in range(16, 32):
        pixels = np.full((64, 64, 3), 200, np.uint8)
        pixels[:, column] = 0
        assert resize_image(pixels, (14, 14)).min() < 185


def test_variable_frame_times_are_relative_to_first_frame(tmp_path):
    times_s = [5.0, 5.1, 5.15, 5.6, 6.5]
    write_video(tmp_path / "v.mp4", [create_quadrant_image()] * 5, times_s)
    frames = list(Video(tmp_path / "v.mp4").read_frames())
    assert [frame.time_s for frame in frames] == pytest.approx([t - 5 for t in times_s], abs=1e-3)
    assert compute_mean_error(frames[0].read_pixels(), create_quadrant_image()) < 4
    assert compute_mean_error(frames[0].read_pixels((48, 32)), create_quadrant_image(48, 32)) < 5


@pytest.mark.parametrize("name", ["v.avi", "v.ts", "v.mkv"])
def test_other_containers_give_ordered_times_and_distinct_pairs(tmp_path, name):
    write_scrolling_video(tmp_path / name, 60, "h264", {"g": "10"})
    video = Video(tmp_path / name)
    assert [frame.time_s for frame in video.read_frames()] == pytest.approx(np.arange(60) / 10)
    pairs = [(first.time_s, second.time_s) for first, second in video.sample_frame_pairs(12)]
    assert len(set(pairs)) == len(pairs) >= 10
    assert np.diff(pairs) == pytest.approx(0.1)


@pytest.mark.parametrize(("codec", "pixel_format"), [("mjpeg", "yuvj420p"), ("mpeg4", "yuv420p")])
def test_avi_frame_times_account_for_dropped_frames(tmp_path, codec, pixel_format):
    frame_indices = [*range(10), *range(25, 40), *range(42, 60)]
    with av.open(tmp_path / "v.avi", "w") as container:
        stream = container.add_stream(codec, 10, width=96, height=64, pix_fmt=pixel_format)
        for frame_index in frame_indices:
            frame = av.VideoFrame.from_ndarray(
                np.full((64, 96, 3), 4 * frame_index, np.uint8), "rgb24"
            )
            frame.pts = frame_index
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    video = Video(tmp_path / "v.avi")
    assert [frame.time_s for frame in video.read_frames()] == pytest.approx(
        np.divide(frame_indices, 10)
    )
    assert video.read_frame_at(4.5).read_pixels().mean() == pytest.approx(4 * 45, abs=3)
    sampled = [frame for pair in video.sample_frame_pairs(30, evenly=True) for frame in pair]
    assert len(sampled) > 20
    assert [f.time_s for f in sampled] == pytest.approx(
        [f.read_pixels().mean() / 40 for f in sampled], abs=0.12
    )


@pytest.mark.parametrize(
    ("codec", "options"),
    [
        ("h264", {"g": "10"}),
        ("h264", {"g": "10", "x264-params": "open-gop=1"}),
        ("hevc", {"g": "10", "preset": "ultrafast", "x265-params": "log-level=none"}),
    ],
)
def test_skip_intervals_do_not_change_other_frames(tmp_path, codec, options):
    write_scrolling_video(tmp_path / "v.mp4", 160, codec, options)
    video, stops_s = Video(tmp_path / "v.mp4"), [(-9, 4.2), (6.1, 11.7), (12.5, 30)]
    all_frames, remaining_frames = (
        {
            frame.time_s: frame.read_pixels().tobytes()
            for frame in video.read_frames(skip_intervals_s=intervals_s)
        }
        for intervals_s in ((), stops_s)
    )
    assert remaining_frames.items() <= all_frames.items()
    assert list(remaining_frames) == sorted(remaining_frames)
    skipped_times_s = all_frames.keys() - remaining_frames.keys()
    assert len(skipped_times_s) >= 60
    assert all(any(first < time_s < last for first, last in stops_s) for time_s in skipped_times_s)


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_rotation_metadata_is_applied(tmp_path, quarter_turns):
    with av.open(tmp_path / "v.mp4", "w") as container:
        stream = container.add_stream("h264", 10)
        stream.codec_context.width, stream.codec_context.height = 96, 64
        stream.set_display_rotation(90 * quarter_turns)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(create_quadrant_image(), "rgb24")))
        container.mux(stream.encode())
    (frame,) = Video(tmp_path / "v.mp4").read_frames()
    upright = np.rot90(create_quadrant_image(48, 32), quarter_turns)
    assert frame.size == (2 * upright.shape[1], 2 * upright.shape[0])
    assert compute_mean_error(frame.read_pixels(upright.shape[1::-1]), upright) < 6


@pytest.mark.parametrize("name", ["v.mp4", "v.mkv"])
@pytest.mark.parametrize("reference_only", [False, True])
def test_truncated_video_yields_readable_frames_then_raises(tmp_path, name, reference_only):
    rng = np.random.default_rng(0)
    options = {"movflags": "faststart"} if name == "v.mp4" else {}
    with av.open(tmp_path / name, "w", options=options) as container:
        stream = container.add_stream("h264", 10)
        stream.codec_context.width, stream.codec_context.height = 96, 64
        for _ in range(50):
            noise = rng.integers(0, 255, (64, 96, 3), np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(noise, "rgb24")))
        container.mux(stream.encode())
    content = (tmp_path / name).read_bytes()
    assert list(Video(tmp_path / name).read_frames(reference_only))
    (tmp_path / name).write_bytes(content[: len(content) // 2])
    frames = []
    with pytest.raises(UnreadableInputError, match="cut off"):
        for frame in Video(tmp_path / name).read_frames(reference_only):
            frames.append(frame)
    assert 1.5 < frames[-1].time_s < 3.5


def test_find_inputs_sorts_naturally_and_skips_system_and_generated_files(tmp_path):
    for name in ("f10.JPG", "f2.jpg", "._f2.jpg", "Thumbs.db", "notes.txt"):
        (tmp_path / name).touch()
    (create_generated_directory(tmp_path / "out" / "drawn") / "f2.jpg").touch()
    inputs = find_inputs([tmp_path, *(tmp_path / n for n in ("f2.jpg", "._f2.jpg", "Thumbs.db"))])
    assert [path.name for path in inputs.files] == ["f2.jpg", "f10.JPG"]
    assert not inputs.skipped


def test_generated_directory_rejects_existing_user_files(tmp_path):
    (tmp_path / "mine.jpg").touch()
    with pytest.raises(RoadscopeError, match="did not make"):
        create_generated_directory(tmp_path)
