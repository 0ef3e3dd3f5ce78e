"""Functions that summarise picks and predictions for the engine's tests."""

import numpy as np


def get_ids(results):
    return [result.id for result in results]


def compute_accuracy(predictions, true_labels):
    return np.mean([prediction.label == true_labels[prediction.id] for prediction in predictions])


def get_index_in_class(item_id):
    """Return n for an id of the form "class-n"."""
    return int(item_id.rpartition("-")[2])
