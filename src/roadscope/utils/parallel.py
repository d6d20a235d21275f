"""Mapping over a stream with threads, in order and in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

_PREFETCH_FACTOR = 2  # pending items per worker


def map_with_prefetch[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], worker_count: int
) -> Iterator[Result]:
    """Yield `function(item)` for each of `items` in order, computed by `worker_count` threads.

    If iterating over `items` raises, all pending results are yielded before the exception
    propagates. `Executor.map(buffersize=...)` would discard them.
    """
    pending: deque[Future[Result]] = deque()
    iterator, input_error = iter(items), None
    with ThreadPoolExecutor(worker_count) as pool:
        while True:
            try:
                pending.append(pool.submit(function, next(iterator)))
            except StopIteration:
                break
            except Exception as error:
                input_error = error
                break
            if len(pending) > _PREFETCH_FACTOR * worker_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    if input_error:
        raise input_error
