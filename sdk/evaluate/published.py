"""The accuracies that are published in Tables 1 to 4 of the paper."""

_SETTING_NAMES = ("5-way cold", "10-way cold", "5-way warm", "10-way warm")

# By data set and strategy, in the order of `_SETTING_NAMES`.
_ACCURACIES: dict[str, dict[str, tuple[float | None, ...]]] = {
    "mini-imagenet": {
        "expert": (71.90, 59.13, 82.70, 70.73),
        "random+ci": (53.77, 36.92, 67.15, 51.53),
        "random": (45.60, 32.68, 66.80, 51.87),
        "entropy": (None, None, 67.21, 50.74),
        "min-max-cos": (50.98, 35.87, 66.40, 52.03),
        "k-center": (51.29, 35.59, 67.12, 51.37),
        "flgcn": (54.00, 38.52, 69.14, 53.45),
        "fcgcn": (49.25, None, 67.23),
        "bilstm": (48.57, None, 66.61),
        "flgcn-mse": (51.18, None, 67.05),
        "flgcn-1layer": (53.17,),
    },
    "tiered-imagenet": {
        "expert": (71.26, None, 83.46),
        "random": (43.17, None, 67.21),
        "entropy": (None, None, 67.60),
        "min-max-cos": (48.87, None, 67.25),
        "k-center": (49.32, None, 67.67),
        "flgcn": (50.39, None, 68.86),
    },
    "omniglot": {
        "expert": (99.39, 99.5),
        "random": (68.47, 65.71),
        "k-center": (95.43, 93.23),
        "flgcn": (96.35, 93.55),
    },
}


def get_published_accuracy(dataset: str, strategy: str, setting_name: str) -> float | None:
    """Return the paper's accuracy in percent, or None if it reports none for this combination."""
    accuracies = _ACCURACIES.get(dataset, {}).get(strategy, ())
    return dict(zip(_SETTING_NAMES, accuracies, strict=False)).get(setting_name)
