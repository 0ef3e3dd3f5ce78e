"""Tests of the estimate of an adaptation's gain in accuracy."""

import numpy as np
import pytest

from sdk.training.adaptation.gain_estimation import estimate_accuracy_gain, format_recommendation


def simulate_two_models(separations, image_count=3000, class_count=5):
    """Return two calibrated models' probabilities (2, images, classes) and the true labels.

    The models have correlated noise, and `separations` gives each one's signal-to-noise ratio.
    """
    rng = np.random.default_rng(0)
    labels = rng.integers(class_count, size=image_count)
    shared_noise = rng.standard_normal((image_count, class_count))
    noise = 0.8 * shared_noise + 0.6 * rng.standard_normal((2, image_count, class_count))
    separation = np.reshape(separations, (2, 1, 1))
    likelihoods = np.exp(separation * (separation * np.eye(class_count)[labels] + noise))
    return likelihoods / likelihoods.sum(2, keepdims=True), labels


@pytest.mark.parametrize("separations", [(2, 2.6), (2.6, 2), (2.2, 2.2)])
def test_estimate_is_unbiased_by_labels_selected_for_low_confidence(separations):
    probabilities, labels = simulate_two_models(separations)
    picks = probabilities[0].max(1).argsort()[:60]
    is_correct = probabilities.argmax(2) == labels
    true_gain, gain_on_picks = (np.diff(is_correct[:, rows].mean(1))[0] for rows in (slice(None), picks))
    estimate = estimate_accuracy_gain(probabilities[:, picks], labels[picks], probabilities)
    assert abs(estimate.mean - true_gain) < estimate.margin < 0.08
    assert gain_on_picks - true_gain > estimate.margin


@pytest.mark.parametrize(("separation", "is_recommended"), [(2.6, True), (2.05, False)])
def test_only_significant_gain_is_recommended(separation, is_recommended):
    probabilities, labels = simulate_two_models((2, separation))
    estimate = estimate_accuracy_gain(probabilities[:, :60], labels[:60], probabilities)
    assert estimate.mean > 0
    assert (
        format_recommendation(estimate, ["export", "my run"]) == "Next: export 'my run'"
    ) == is_recommended
