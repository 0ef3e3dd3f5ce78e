"""Tests of the subsets that the default model reads."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sdk.selection import sampling


@given(st.lists(st.integers(1, 300), min_size=1, max_size=5), st.sampled_from([1, 500]))
def test_shots_are_bounded_and_evenly_divided_among_classes(class_sizes, singleton_count):
    counts = np.array([*class_sizes, *[1] * singleton_count])
    targets = np.random.default_rng(0).permutation(np.arange(len(counts)).repeat(counts))
    shot_counts = np.bincount(targets[sampling.select_shots(targets)], minlength=len(counts))
    assert shot_counts.sum() == min(len(targets), max(sampling.MAX_SHOTS, len(counts)))
    assert (shot_counts >= np.minimum(counts, max(1, shot_counts.max() - 1))).all()


def test_candidates_include_the_most_uncertain_images_and_a_random_sample():
    uncertainties = np.linspace(1, 0, 5000, dtype=np.float32)
    order = sampling.choose_candidates(uncertainties, 100, np.random.default_rng(0))
    assert sorted(order) == list(range(5000))
    assert set(range(200)) <= set(order[: sampling.MAX_CANDIDATES])
    assert order[: sampling.MAX_CANDIDATES].max() > 2500
