"""Selection of each step's samples. It depends only on the seed and step, so resuming is exact."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator, default_rng

from roadscope.datasets.samples import Sample
from roadscope.training import distributed

_MAX_REPEAT_FACTOR = 8
# The last element of a seed sequence, which separates the two uses of random numbers.
_SHUFFLE_SEED_TAG, _AUGMENTATION_SEED_TAG = 1, 2


class SampleRequest(NamedTuple):
    """One sample of a batch, with the random generator for its augmentation."""

    stream_index: int
    sample_index: int  # within the stream
    rng: Generator


@lru_cache(maxsize=32)
def _compute_permutation(seed: int, stream_index: int, epoch_index: int, length: int) -> np.ndarray:
    """Return the sample indices (length,) of one stream, in their order for one epoch."""
    return default_rng([seed, stream_index, epoch_index, _SHUFFLE_SEED_TAG]).permutation(length)


class WeightedMixtureSampler:
    """Mixes sample streams of the given `lengths` in proportion to their relative `weights`.

    The proportions are deterministic, not sampled. Each stream has its own epochs, and is shuffled
    again for each one. `batch_size` is the total over all ranks.
    """

    def __init__(
        self, lengths: Sequence[int], weights: Sequence[float], batch_size: int, seed: int
    ) -> None:
        self._lengths, self._fractions = lengths, np.array(weights) / sum(weights)
        self._batch_size, self._seed = batch_size, seed

    def map_batch[T](self, step: int, load_sample: Callable[[SampleRequest], T]) -> list[T]:
        """Return `load_sample` of each of this rank's requests for `step`, run in a thread pool."""
        start_counts = self._apportion_draws(step * self._batch_size)
        end_counts = self._apportion_draws((step + 1) * self._batch_size)
        draws = [
            (stream_index, draw_index)
            for stream_index, (start, end) in enumerate(zip(start_counts, end_counts, strict=True))
            for draw_index in range(start, end)
        ]
        requests = [self._create_request(*draw) for draw in distributed.shard_for_rank(draws)]
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            return list(pool.map(load_sample, requests))

    def _create_request(self, stream_index: int, draw_index: int) -> SampleRequest:
        """Return the request for a stream's draw `draw_index`, counted from the run's start."""
        length = self._lengths[stream_index]
        epoch_index, offset = divmod(draw_index, length)
        sample_index = _compute_permutation(self._seed, stream_index, epoch_index, length)[offset]
        rng = default_rng([self._seed, stream_index, draw_index, _AUGMENTATION_SEED_TAG])
        return SampleRequest(stream_index, sample_index, rng)

    def _apportion_draws(self, draw_count: int) -> list[int]:
        """Split `draw_count` among the streams. No stream's count falls as `draw_count` grows."""
        counts, remaining_count = [], draw_count
        for index, fraction in enumerate(self._fractions):
            counts.append(round(remaining_count * fraction / self._fractions[index:].sum()))
            remaining_count -= counts[-1]
        return counts


def oversample_rare_classes(samples: list[Sample]) -> list[Sample]:
    """Return `samples` with repeat factor sampling applied (Gupta et al., LVIS, 2019).

    A class's repeat factor is the square root of the ratio of the most frequent class's image
    count to its own. A sample is repeated by the largest factor among its classes.
    """
    class_sets = [
        {annotation.label for annotation in sample.annotations} | ({sample.category} - {None})
        for sample in samples
    ]
    image_counts = Counter(name for class_set in class_sets for name in class_set)
    max_image_count = max(image_counts.values(), default=1)
    class_factors = {
        name: min(_MAX_REPEAT_FACTOR, math.sqrt(max_image_count / image_count))
        for name, image_count in image_counts.items()
    }
    sample_factors = [max((class_factors[n] for n in names), default=1) for names in class_sets]
    # Rounding the cumulative sum carries each fractional part over to the next sample.
    repeat_counts = np.diff(np.cumsum([0, *sample_factors]).round()).astype(int)
    return [
        sample for sample, count in zip(samples, repeat_counts, strict=True) for _ in range(count)
    ]
