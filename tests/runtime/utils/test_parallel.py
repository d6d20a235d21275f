from itertools import count

import pytest

from roadscope.utils.parallel import map_with_prefetch


def test_pending_results_are_yielded_before_input_error():
    def generate_items():
        yield from range(7)
        raise OSError("truncated input")

    results = []
    with pytest.raises(OSError, match="truncated input"):
        for result in map_with_prefetch(str, generate_items(), worker_count=2):
            results.append(result)
    assert results == list("0123456")


def test_prefetch_is_bounded():
    items = count()
    assert next(map_with_prefetch(str, items, worker_count=2)) == "0"
    assert next(items) == 5
