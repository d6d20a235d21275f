"""Reading and writing image files."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from roadscope.boxes import Size
from roadscope.errors import UnreadableInputError
from roadscope.media.resize import resize_image

PHOTO_SUFFIXES = {
    *(".jpg", ".jpeg", ".jfif", ".png", ".tif", ".tiff"),
    *(".webp", ".bmp", ".heic", ".heif"),
}
MAX_MEGAPIXELS = 250
# Pillow's default limit is below the resolution of current phone cameras.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(
    Image.MAX_IMAGE_PIXELS, MAX_MEGAPIXELS * 10**6
)
_HEIC_SIGNATURES = {
    b"ftyp" + brand for brand in (b"heic", b"heix", b"heim", b"heis", b"mif1", b"msf1")
}
_TRANSPOSED_ORIENTATIONS = {5, 6, 7, 8}  # the EXIF orientations that swap width and height


@contextmanager
def open_photo(path: Path) -> Iterator[Image.Image]:
    """Open the image at `path`, and convert any decoding error into `UnreadableInputError`."""
    try:
        with path.open("rb") as file:
            if file.read(12)[4:] in _HEIC_SIGNATURES:  # a phone may export HEIC with a .jpg name
                _register_heic_decoder()
            with Image.open(file) as image:
                if image.width * image.height > MAX_MEGAPIXELS * 10**6:
                    raise Image.DecompressionBombError
                yield image
    except UnidentifiedImageError:
        reason = "the file is empty" if path.stat().st_size == 0 else "it is not an image"
        raise UnreadableInputError(reason) from None
    except Image.DecompressionBombError:
        raise UnreadableInputError(f"it is over the limit of {MAX_MEGAPIXELS} megapixels") from None
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise UnreadableInputError(f"the image cannot be read: {error}") from None


def _register_heic_decoder() -> None:
    try:
        import_module("pillow_heif").register_heif_opener()
    except ImportError:
        raise UnreadableInputError("HEIC photos need: pip install pillow-heif") from None


class Photo:
    """An image file. The constructor reads only its header.

    `size` is the upright size, and `stored_size` the size before the EXIF `orientation` is applied.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        with open_photo(path) as image:
            # The base method reads EXIF from the header. The PNG override would decode the image.
            self.orientation: int = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
            self.stored_size: Size = image.size
            is_rgb_jpeg = (image.format, image.mode) == ("JPEG", "RGB")
            self._is_upright_rgb_jpeg = is_rgb_jpeg and self.orientation == 1
            self._is_transposed = self.orientation in _TRANSPOSED_ORIENTATIONS
            # For a TIFF, Pillow already reports the upright size.
            if self._is_transposed and image.format == "TIFF":
                self.stored_size = self._orient_size(image.size)
        self.size = self._orient_size(self.stored_size)

    def _orient_size(self, size: Size) -> Size:
        return (size[1], size[0]) if self._is_transposed else size

    def read_pixels(self, size: Size | None = None) -> np.ndarray:
        """Return the upright image at `size`. A JPEG is decoded at the lowest sufficient scale."""
        size = size or self.size
        if self._is_upright_rgb_jpeg:
            with suppress(OSError, ValueError):  # Pillow then reports the error, or tolerates it
                return resize_image(_decode_jpeg(self.path, self.size, size), size)
        with open_photo(self.path) as image:
            image.draft("RGB", self._orient_size(size))
            # As in browsers, a PNG's orientation applies only if it precedes the pixel data.
            if self.orientation != 1:
                ImageOps.exif_transpose(image, in_place=True)
            return resize_image(_to_rgb(image), size)


def _decode_jpeg(path: Path, full_size: Size, min_size: Size) -> np.ndarray:
    """Return the same pixels as Pillow's `draft` mode for `min_size`, with fewer copies."""
    downscale_factor = next((n for n in (8, 4, 2) if all(np.multiply(min_size, n) <= full_size)), 1)
    width, height = (-(-length // downscale_factor) for length in full_size)
    return simplejpeg.decode_jpeg(path.read_bytes(), min_width=width, min_height=height)


def _to_rgb(image: Image.Image) -> np.ndarray:
    if image.mode.startswith("I"):  # Pillow would clip 16 bits to 8 instead of scaling them
        gray = (np.asarray(image) >> 8).astype(np.uint8)
        return np.repeat(gray[..., None], 3, axis=2)
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def save_image(pixels: np.ndarray, path: Path, quality: int = 90) -> None:
    """Write `pixels` in the format that the suffix of `path` names, and create its directory."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, quality=quality)
