"""Merging of the tags that several rows and files give to one item."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence

from sdk.api.requests import TagAnswer
from sdk.core.errors import InvalidInputError
from serving.formats.readers.provenance import VERIFIED_METHODS, LabelEntry

type SourcedEntry = tuple[str, LabelEntry]  # an entry with the path of its file


def merge_tag_entries(
    entries: Sequence[SourcedEntry],
    known_tags: Collection[str],
    find_drawn: Callable[[Collection[str]], set[str]],
) -> dict[str, tuple[TagAnswer, list[SourcedEntry]]]:
    """Return each item's answer, with the entries that it rests on. Raise if two entries contradict.

    An imported list of tags denies only the tags that occur in its own file, so that files about different
    tags can be combined. The verified answer to a draw replaces the item's unverified entries.
    """
    entries_by_id, tags_by_source = (
        defaultdict[str, list[SourcedEntry]](list),
        defaultdict[str, set[str]](set),
    )
    for source, entry in entries:
        entries_by_id[entry.id].append((source, entry))
        tags_by_source[source].update((entry.label, *entry.absent))
    all_tags = set(known_tags).union(*tags_by_source.values()) - {""}
    mixed_ids = {i for i, group in entries_by_id.items() if len({_is_verified(e) for _, e in group}) > 1}
    for item_id in find_drawn(mixed_ids) if mixed_ids else ():
        entries_by_id[item_id] = [pair for pair in entries_by_id[item_id] if _is_verified(pair[1])]

    answers = {}
    for item_id, group in entries_by_id.items():
        present = {entry.label: entry for _, entry in group if entry.label}
        absent = {tag: entry for _, entry in group for tag in entry.absent}
        complete = {source: entry for source, entry in group if entry.is_complete}
        for source, entry in complete.items():
            unlisted = present.keys() - {other.label for path, other in group if path == source}
            absent |= dict.fromkeys(
                unlisted if _is_verified(entry) else unlisted & tags_by_source[source], entry
            )
        if tag := min(present.keys() & absent.keys(), default=None):
            raise InvalidInputError(
                f"{absent[tag].location}: {item_id!r} lacks the tag {tag!r}, "
                f"but has it in {present[tag].location}"
            )
        # A table of one tag says nothing about the tags that the job gains later.
        is_complete = bool(complete) or len(present) + len(absent) == len(all_tags) > 1
        answer = TagAnswer(tuple(sorted(present)), () if is_complete else tuple(sorted(absent)), is_complete)
        answers[item_id] = answer, group
    return answers


def _is_verified(entry: LabelEntry) -> bool:
    return entry.method in VERIFIED_METHODS
