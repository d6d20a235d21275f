"""Disjoint sets and greedy one-to-one matching."""

from collections.abc import Iterable, Iterator


class UnionFind:
    """Disjoint sets of the indices below `count`. Each index starts in a separate set."""

    def __init__(self, count: int) -> None:
        self._sets = [[index] for index in range(count)]

    def get_members(self, index: int) -> list[int]:
        """Return the set that contains `index`. All of its members share this list object."""
        return self._sets[index]

    def union(self, first: int, second: int) -> None:
        smaller, larger = sorted((self._sets[first], self._sets[second]), key=len)
        if smaller is not larger:
            larger += smaller
            for index in smaller:
                self._sets[index] = larger

    def __iter__(self) -> Iterator[list[int]]:
        """Yield each set as a sorted list, in the order of the sets' smallest members."""
        return map(sorted, {id(members): members for members in self._sets}.values())


def match_greedily(candidates: Iterable[tuple[int, int]]) -> dict[int, int]:
    """Return a one-to-one mapping of first to second indices from `candidates`, best first.

    A candidate pair is accepted if neither of its indices is already matched.
    """
    matches: dict[int, int] = {}
    matched_seconds = set()
    for first, second in candidates:
        if first not in matches and second not in matched_seconds:
            matches[first] = second
            matched_seconds.add(second)
    return matches
