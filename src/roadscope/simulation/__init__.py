"""Simulated drives with ground truth, for `survey --demo`, the benchmarks and the tests."""
