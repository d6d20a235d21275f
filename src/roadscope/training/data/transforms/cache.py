"""An in-memory cache of decoded training images."""

import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from roadscope.datasets.samples import Sample
from roadscope.inference.metadata import ModelInfo
from roadscope.training.data.transforms.annotated_image import AnnotatedImage, load_annotated_image

_PHYSICAL_MEMORY_BYTES = (
    os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if os.name == "posix" else 8e9
)
_MAX_CACHE_BYTES = _PHYSICAL_MEMORY_BYTES / 3  # for all ranks on this machine together


class ImageCache:
    """Maps a sample, by identity, to its decoded image. It never evicts: when full, it decodes."""

    def __init__(self, info: ModelInfo) -> None:
        self._info = info
        self._images: dict[int, AnnotatedImage] = {}
        self._free_bytes = _MAX_CACHE_BYTES / int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        # The pool is never shut down. An exiting thread holds an OpenCV lock, and a process that is
        # forked at that moment would inherit the lock in its locked state.
        self._thread_pool = ThreadPoolExecutor()

    def preload_samples(self, samples: Iterable[Sample]) -> None:
        """Decode `samples` in parallel, until the cache is full."""

        def preload_sample(sample: Sample) -> None:
            if self._free_bytes > 0:
                self[sample]

        unique_samples = {id(sample): sample for sample in samples}.values()
        list(self._thread_pool.map(preload_sample, unique_samples))

    def __getitem__(self, sample: Sample) -> AnnotatedImage:
        if cached_image := self._images.get(id(sample)):
            return cached_image
        image = load_annotated_image(sample, self._info)
        if self._free_bytes > 0:
            self._images[id(sample)] = image
            self._free_bytes -= image.nbytes
        return image
