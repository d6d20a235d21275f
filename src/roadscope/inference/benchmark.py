"""`bench`: a deployed model's latency, as the MSCA paper measures it."""

import sys
import time
from dataclasses import dataclass

import numpy as np

from roadscope.errors import RoadscopeError
from roadscope.inference.engines.base import get_output_names
from roadscope.inference.loader import DEFAULT_ENGINE, load_model
from roadscope.inference.preprocess import SIZE_DIVISOR
from roadscope.utils.codec import FLOAT, INT, OPTIONAL_FLOAT, STRING, Codec, Field, define_dataclass
from roadscope.utils.files import PathLike

TIMING_FORMAT_VERSION = 1


@dataclass(frozen=True)
class Timing:
    engine: str
    precision: str
    input_size: int
    runs: int
    latency_ms: float  # mean
    median_ms: float
    p99_ms: float
    frames_per_s: float
    peak_memory_mb: float | None  # of the process; None on Windows


TIMING_CODEC = Codec[Timing](
    "timing",
    define_dataclass(
        Timing,
        [
            Field("engine", STRING),
            Field("precision", STRING),
            Field("input_size", INT),
            Field("runs", INT),
            Field("latency_ms", FLOAT),
            Field("median_ms", FLOAT),
            Field("p99_ms", FLOAT),
            Field("frames_per_s", FLOAT),
            Field("peak_memory_mb", OPTIONAL_FLOAT),
        ],
    ),
)


def bench(
    model: PathLike | None = None,
    *,
    engine: str = DEFAULT_ENGINE,
    runs: int = 500,
    input_size: int | None = None,
) -> Timing:
    """Time the network of `model` on one square image, `runs` times, at batch size 1.

    `input_size` is the image's width and height in pixels, by default the model's. A warm-up of a
    tenth as many runs is not timed, and neither are preprocessing and postprocessing.
    """
    if runs < 1:
        raise RoadscopeError(f"runs must be at least 1, got {runs}.")
    if input_size is not None and (input_size < 1 or input_size % SIZE_DIVISOR):
        raise RoadscopeError(
            f"input_size must be a positive multiple of {SIZE_DIVISOR}, got {input_size}."
        )
    loaded_model = load_model(model, engine, workers=1)
    input_size = input_size or loaded_model.info.input_size
    output_names = get_output_names(loaded_model.info, masks=False)
    pixels = np.random.default_rng(0).integers(
        256, size=(input_size, input_size, 3), dtype=np.uint8
    )
    warmup_count = runs // 10 + 1
    latencies_ms = []
    for _ in range(warmup_count + runs):
        start_time_s = time.perf_counter()
        loaded_model.engine.run(pixels, output_names)
        latencies_ms.append(1000 * (time.perf_counter() - start_time_s))
    del latencies_ms[:warmup_count]
    mean_ms = float(np.mean(latencies_ms))
    median_ms, p99_ms = np.percentile(latencies_ms, [50, 99]).tolist()
    return Timing(
        engine=loaded_model.engine.name,
        precision=loaded_model.info.precision,
        input_size=input_size,
        runs=runs,
        latency_ms=mean_ms,
        median_ms=median_ms,
        p99_ms=p99_ms,
        frames_per_s=1000 / mean_ms,
        peak_memory_mb=_get_peak_memory_mb(),
    )


def _get_peak_memory_mb() -> float | None:
    if sys.platform == "win32":
        return None
    import resource

    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6 * bytes_per_unit
