"""Rules that decide whether a row of a file is a guess, an unverified label or a verified label.

Every result is written with a copy of its label. A row that still matches the copy keeps its provenance.
So does a row that changed together with its whole class, since that is a rename. Any other change is a
person's correction, which is verified.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sdk.core.labels import BULK, COPIED, GUESSED, IMPORTED, PICKED
from serving.formats.class_names import hash_class_name
from serving.formats.schema import BULK_SOURCE, MODEL_SOURCE, PERSON_SOURCE

log = logging.getLogger("fewpick")

VERIFIED_METHODS = COPIED, PICKED
PREDICTED = "predicted"  # the method of another model's prediction, which is a hint and no label


class LabelEntry(NamedTuple):
    """One item's label, as one file has it. In a multi-label job it is one tag, or "" for no tag."""

    id: str
    label: str
    location: str  # the file and row, for messages
    method: str = IMPORTED  # applies if the label is unedited. GUESSED means that it is no label
    original_hash: str = ""  # the hash of the label that fewpick wrote, or "" if that is unknown
    can_answer_draw: bool = False  # True only if the file states no provenance for the label
    score: float | None = None  # the confidence of a prediction
    absent: tuple[str, ...] = ()  # the tags that the item lacks
    is_complete: bool = True  # whether the file lists all of the item's tags


def are_model_scores(scores: Iterable[float | None]) -> bool:
    """Return whether one file's `scores` are a model's: probabilities or percentages.

    Converters give every true label the score 1, and people rate their certainty in small integers.
    """
    return any(score is not None and (score % 1 or 10 < score < 100) for score in scores)


def get_result_method(source: str, *, was_guess: bool, verified: bool) -> str:
    """Return the method of an unedited result, from its `source` and `verified` fields.

    `was_guess` is whether fewpick wrote the row with the source model or bulk. If the source of such a
    row is person, a person has set it.
    """
    if verified or (source == PERSON_SOURCE and was_guess):
        return PICKED if was_guess else COPIED
    return {MODEL_SOURCE: GUESSED, BULK_SOURCE: BULK}.get(source, IMPORTED)


def resolve_edits(entries: Sequence[LabelEntry], file_name: str) -> tuple[list[LabelEntry], dict[str, str]]:
    """Drop the unedited guesses from one file's `entries`, and give each correction the method PICKED.

    Also return the renamed classes, as a mapping from the old name's hash to the new name.
    """
    hashes = {label: hash_class_name(label) for label in {entry.label for entry in entries}}
    guess_counts = _count_labels([entry for entry in entries if entry.method == GUESSED])
    label_counts = _count_labels([entry for entry in entries if entry.method != GUESSED])
    labelled_hashes = {hashes[label] for counts in label_counts.values() for label in counts}
    renames = _find_renamed_guesses(guess_counts, labelled_hashes)
    for name in renames.values():
        log.warning(
            "%s: a whole class changed to %r, which is a rename, so its guesses stay guesses", file_name, name
        )
    label_renames = _find_renamed_labels(label_counts, guess_counts) | renames
    resolved = []
    for entry in entries:
        new_name = (renames if entry.method == GUESSED else label_renames).get(entry.original_hash)
        if entry.original_hash not in ("", hashes[entry.label]) and entry.label != new_name:
            resolved.append(entry._replace(method=PICKED))
        elif entry.method != GUESSED:
            resolved.append(entry)
    return resolved, renames


def _count_labels(entries: Sequence[LabelEntry]) -> dict[str, Counter[str]]:
    """Return the counts of the current labels, by `original_hash`."""
    counts = defaultdict[str, Counter[str]](Counter)
    for entry in entries:
        counts[entry.original_hash][entry.label] += 1
    return counts


def _find_replacement(original_hash: str, counts: Counter[str]) -> str | None:
    """Return the majority label in `counts`, provided that no label there still has `original_hash`."""
    ((name, count),) = counts.most_common(1)
    return name if original_hash not in map(hash_class_name, counts) and 2 * count > counts.total() else None


def _find_renamed_guesses(guess_counts: dict[str, Counter[str]], labelled_hashes: set[str]) -> dict[str, str]:
    """Return the new names by old hash. `labelled_hashes` are the classes that the file's labels have."""
    replacements = {
        original_hash: name
        for original_hash, counts in guess_counts.items()
        # In a file with no label to compare with, a single changed guess is a correction.
        if (name := _find_replacement(original_hash, counts)) and (labelled_hashes or counts[name] > 1)
    }
    # A class still exists while a label has its name, unless another class was renamed to that name.
    reused_hashes = set(map(hash_class_name, replacements.values()))
    return {
        original_hash: name
        for original_hash, name in replacements.items()
        if original_hash not in labelled_hashes or original_hash in reused_hashes
    }


def _find_renamed_labels(
    label_counts: dict[str, Counter[str]], guess_counts: dict[str, Counter[str]]
) -> dict[str, str]:
    """Return the new names, by old hash, of the classes whose labels all changed, so verify nothing.

    A single changed label is a correction if a guess still has its old class.
    """
    return {
        original_hash: name
        for original_hash, counts in label_counts.items()
        if (name := _find_replacement(original_hash, counts))
        and (
            counts[name] > 1 or original_hash not in map(hash_class_name, guess_counts.get(original_hash, ()))
        )
    }
