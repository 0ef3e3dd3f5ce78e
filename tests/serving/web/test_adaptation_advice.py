"""Tests of the condition under which the page recommends adapting the backbone."""

import pytest

from serving.web.page.advice import should_recommend_adaptation
from serving.web.page.messages import ClassState


@pytest.mark.parametrize(
    ("class_count", "labels_per_class", "accuracy", "expected"),
    [
        (4, 50, 0.9, True),
        (4, 20, 0.9, False),
        (4, 50, 0.99, False),
        (50, 4, 0.9, False),
        (1, 200, 0.9, False),
    ],
)
def test_recommendation_requires_enough_labels_and_errors(class_count, labels_per_class, accuracy, expected):
    classes = [ClassState(str(index), labels_per_class, "") for index in range(class_count)]
    assert should_recommend_adaptation(classes, 4000, accuracy) == expected
