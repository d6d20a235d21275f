"""Cleaning and smoothing of tracks."""

import pytest

from roadscope.gps.track import Fix, Track
from roadscope.gps.trajectory import Trajectory

DEGREES_PER_METER = 1 / 111_171  # of latitude, at 47° north


def create_northbound_fixes(times_s):
    return [Fix(time_s, lon=8, lat=47 + 10 * time_s * DEGREES_PER_METER) for time_s in times_s]


def test_implausible_fixes_are_dropped_and_the_rest_sorted():
    valid = create_northbound_fixes(range(10, 20))
    stale = [Fix(time_s, lon=9, lat=48) for time_s in range(-20, 10)]
    outliers = [Fix(14.5, lon=0, lat=0), Fix(15.5, lon=8, lat=47.1)]
    track = Track.from_fixes([*stale, *valid[::-1], valid[3], *outliers])
    assert track.times_s.tolist() == list(range(10, 20))
    assert track.dropped_count == 32


def test_stale_initial_position_is_dropped_even_if_reachable():
    stale = [Fix(time_s, lon=8, lat=47 - 100 * DEGREES_PER_METER) for time_s in range(6, 10)]
    track = Track.from_fixes([*stale, *create_northbound_fixes(range(10, 20))])
    assert track.times_s.tolist() == list(range(10, 20))


def test_fixes_after_frozen_position_are_kept():
    before, after = create_northbound_fixes(range(31)), create_northbound_fixes(range(45, 60))
    frozen = [before[-1]._replace(time_s=time_s) for time_s in range(31, 45)]
    track = Track.from_fixes([*before, *frozen, *after])
    assert track.times_s.tolist() == [*range(31), *range(45, 60)]
    assert len(track.split_at_gaps()) == 2


def test_merged_track_keeps_coordinates_and_sums_dropped_counts():
    fixes = create_northbound_fixes(range(6))
    first = Track.from_fixes([*fixes[:3], Fix(1.5, lon=0, lat=0)])
    merged = Track.from_tracks([Track.from_fixes(fixes[3:]), first])
    assert merged.lon_lat.tolist() == [[fix.lon, fix.lat] for fix in fixes]
    assert merged.dropped_count == 1


def test_trajectory_interpolates_between_fixes_but_not_across_gap():
    track = Track.from_fixes(create_northbound_fixes([*range(20), *range(35, 60)]))
    trajectory = Trajectory(track, 0, 60)
    assert trajectory.get_position(27) is None
    assert trajectory.get_position(70) is None
    position = trajectory.get_position(10.5)
    assert position.lon == pytest.approx(8)
    assert (position.lat - 47) / DEGREES_PER_METER == pytest.approx(105, abs=0.05)
    assert (position.speed_m_s, position.bearing_rad) == pytest.approx((10, 0), abs=0.01)


def test_trajectory_spans_logging_pause_at_standstill():
    resumed = [f._replace(time_s=f.time_s + 60) for f in create_northbound_fixes(range(19, 40))]
    track = Track.from_fixes([*create_northbound_fixes(range(20)), *resumed])
    assert Trajectory(track, 0, 100).get_position(50).speed_m_s == 0
