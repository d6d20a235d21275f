"""A closed interval on one axis."""

from typing import NamedTuple


class Interval(NamedTuple):
    start: float
    end: float

    @property
    def center(self) -> float:
        return (self.start + self.end) / 2

    @property
    def length(self) -> float:
        return self.end - self.start

    def compute_gap(self, other: Interval) -> float:
        """Return the distance to `other`, or the negated length of the overlap if they overlap."""
        return max(self.start, other.start) - min(self.end, other.end)

    def resize_to(self, length: float) -> Interval:
        """Return an interval with the same center and the given `length`."""
        return Interval(self.center - length / 2, self.center + length / 2)

    def expand_to(self, min_length: float) -> Interval:
        """Return an interval with the same center and a length of at least `min_length`."""
        return self.resize_to(max(self.length, min_length))
