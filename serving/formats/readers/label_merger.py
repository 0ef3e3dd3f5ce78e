"""Merging of the labels in any number of files, validated against the items and against each other."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from itertools import chain
from pathlib import Path
from types import MappingProxyType

import msgspec

from sdk.api.requests import TagAnswer
from sdk.api.responses import PoolItem
from sdk.core.errors import InvalidInputError
from sdk.core.labels import BULK, COPIED, IMPORTED, PICKED, find_case_conflict, parse_class_name
from sdk.core.metadata import MetadataValue
from sdk.imaging.decoding import read_size_and_orientation
from serving.formats.cell_values import SINGLE_LABEL_REMEDY, create_multiple_labels_error, parse_cell_value
from serving.formats.class_names import find_canonical_spellings, find_joined_labels, hash_class_name
from serving.formats.readers.item_resolver import ItemResolver, collect_locations
from serving.formats.readers.provenance import PREDICTED, VERIFIED_METHODS, LabelEntry, resolve_edits
from serving.formats.readers.tag_merging import SourcedEntry, merge_tag_entries
from serving.formats.schema import HINT, HINT_SCORE, normalize_column_name
from serving.formats.tags import format_tags

log = logging.getLogger("fewpick")

_METHOD_PRIORITY = {IMPORTED: 0, BULK: 1, COPIED: 2, PICKED: 3}


@dataclass
class LabelMerger(ItemResolver):
    """Collects the entries of label files, and merges them into at most one answer per item."""

    _: KW_ONLY
    multi_label: bool = False
    classes: Collection[str] = ()  # the job's existing classes
    case_sensitive: bool = False
    label_column: str | None = None  # selects the column or question, where a file has several
    requires_labels: bool = True  # False if the files are read only for their boxes
    # Returns those of the given ids that the job's open audit has drawn.
    find_drawn: Callable[[Collection[str]], set[str]] = field(default=lambda _: set())
    read_job: Callable[[Path], list[PoolItem]] | None = None  # returns a job file's annotated items
    # Returns an image file's upright size and orientation.
    measure_image: Callable[[Path], tuple[tuple[int, int], object]] = read_size_and_orientation

    # The results, by item id. They are complete after `merge_entries`.
    labels: dict[str, str] = field(default_factory=dict)  # empty with `multi_label`
    tags: dict[str, TagAnswer] = field(default_factory=dict)  # empty without it
    methods: dict[str, str] = field(default_factory=dict)  # PICKED, COPIED, BULK or IMPORTED
    sources: dict[str, str] = field(default_factory=dict)  # the absolute path of the file or directory
    source_digests: dict[str, str] = field(default_factory=dict)  # by that path
    skipped: set[str] = field(default_factory=set)
    rejections: dict[str, list[str]] = field(default_factory=dict)
    examples: dict[str, Path] = field(default_factory=dict)  # labelled images outside `image_directory`
    metadata: dict[str, dict[str, MetadataValue]] = field(default_factory=dict)  # with the hints

    _entries: dict[str, list[LabelEntry]] = field(default_factory=dict)  # by source path
    _renames: dict[str, dict[str, str]] = field(default_factory=dict)  # by source path
    _exact_names: set[str] = field(default_factory=set)
    _matched_columns: set[str] = field(default_factory=set)  # the columns that `label_column` selected

    @property
    def is_empty(self) -> bool:
        """Whether the files gave no label, no tag and no hint."""
        return not (self.labels or self.tags or any(HINT in values for values in self.metadata.values()))

    def find_label_column(self, names: Collection[str]) -> str | None:
        """Return the one of `names`, a file's columns or questions, that `label_column` selects."""
        expected = normalize_column_name(self.label_column or "")
        matches = [name for name in names if expected and normalize_column_name(name) == expected]
        self._matched_columns.update(matches)
        return next(iter(matches), None)

    def add_entries(
        self,
        entries: Sequence[LabelEntry],
        source: str,
        *,
        examples: Mapping[str, Path] = MappingProxyType({}),
        exact_names: Iterable[str] = (),
        has_draw_columns: bool = False,
    ) -> None:
        """Add the labels among `entries`, which are all those of the file or directory `source`.

        `examples` has the paths of the entries that are not items. `exact_names` are class names that
        fewpick itself wrote, so they are not spreadsheet artefacts. `has_draw_columns` is whether the
        file has exactly the columns of a draws file. Predictions become hints.
        """
        locations = _locate_names(entries)
        normalized = _rename_classes(
            entries, {name: self._parse_name(name, locations[name]) for name in locations}
        )
        if predictions := [entry for entry in normalized if entry.method == PREDICTED]:
            self._import_predictions(predictions)
            normalized = [entry for entry in normalized if entry.method != PREDICTED]
        labelled, self._renames[source] = resolve_edits(normalized, source)
        self.examples |= {entry.id: examples[entry.id] for entry in labelled if entry.id in examples}
        self._exact_names.update(exact_names)
        resolved = [
            e if e.id in examples else e._replace(id=self.resolve_id(e.id, e.location)) for e in labelled
        ]
        rows = [has_draw_columns, *((entry.id, entry.label, entry.method) for entry in resolved)]
        rows += [(entry.absent, entry.is_complete) for entry in resolved if self.multi_label]
        self.source_digests[_resolve_source(source)] = hashlib.sha256(msgspec.json.encode(rows)).hexdigest()[
            :32
        ]
        self._entries[source] = self._verify_draw_answers(resolved, source, has_draw_columns)

    def add_hints(self, predictions: Iterable[LabelEntry]) -> None:
        """Keep each item's most confident prediction as metadata, or with `multi_label` all of them."""
        groups = defaultdict[str, list[LabelEntry]](list)
        for entry in predictions:
            if entry.label:
                groups[entry.id].append(entry)
        for item_id, group in groups.items():
            best = max(group, key=lambda entry: entry.score or 0)
            hint = format_tags({entry.label for entry in group}) if self.multi_label else best.label
            score = {} if best.score is None else {HINT_SCORE: best.score / (100 if best.score > 1 else 1)}
            self.add_metadata(item_id, {HINT: hint} | score)

    def add_metadata(self, file_id: str, values: Mapping[str, MetadataValue]) -> None:
        """Add `values` to the item `file_id`, or to every region or frame of that file."""
        for item_id in self.list_items_of(file_id) if values else ():
            self.metadata.setdefault(item_id, {}).update(values)

    def add_skip(self, item_id: str, source: str) -> None:
        self.skipped.add(item_id)
        self.sources.setdefault(item_id, _resolve_source(source))

    def add_rejections(self, item_id: str, classes: Iterable[str], source: str) -> None:
        self.rejections[item_id] = sorted({*self.rejections.get(item_id, ()), *classes})
        self.sources.setdefault(item_id, _resolve_source(source))

    def merge_entries(self) -> None:
        """Fill in `labels`, `methods` and `sources`. Raise an error if labels or class names conflict."""
        if self.label_column and not self._matched_columns:
            raise InvalidInputError(f"no labels file has a column or a question {self.label_column!r}")
        known_classes = self._get_known_classes()
        sourced_entries = self._respell_entries(known_classes)
        (self._merge_tags if self.multi_label else self._merge_labels)(sourced_entries, known_classes)

    def _merge_tags(self, sourced_entries: Sequence[SourcedEntry], known_classes: Collection[str]) -> None:
        if not self.case_sensitive:
            locations = _locate_names(entry for _, entry in sourced_entries)
            _check_case_variants(dict.fromkeys(known_classes, "in the job") | locations, known_classes)
        for item_id, (answer, group) in merge_tag_entries(
            sourced_entries, known_classes, self.find_drawn
        ).items():
            # An answer is as verified as its least verified part, unless a verified part is complete.
            deciding = [pair for pair in group if pair[1].is_complete and pair[1].method in VERIFIED_METHODS]
            choose = max if deciding else min
            source, entry = choose(deciding or group, key=lambda pair: _METHOD_PRIORITY[pair[1].method])
            self.tags[item_id], self.methods[item_id], self.sources[item_id] = answer, entry.method, source

    def _merge_labels(self, sourced_entries: Sequence[SourcedEntry], known_classes: Collection[str]) -> None:
        chosen, class_locations = dict[str, LabelEntry](), dict[str, str]()
        conflicts = list[tuple[LabelEntry, LabelEntry]]()
        for source_path, entry in sorted(sourced_entries, key=lambda pair: -_METHOD_PRIORITY[pair[1].method]):
            if (first := chosen.setdefault(entry.id, entry)) is entry:
                self.sources[entry.id] = source_path
                class_locations.setdefault(entry.label, entry.location)
            elif first.label != entry.label:
                conflicts.append((first, entry))
        self._check_conflicts(conflicts)
        if not self.case_sensitive:
            locations = dict.fromkeys(known_classes, "in the job") | class_locations
            _check_case_variants(locations, known_classes)
            _check_joined_labels(locations, known_classes)
        item_ids = dict.fromkeys(entry.id for _, entry in sourced_entries)  # in the order of the files
        self.labels = {item_id: chosen[item_id].label for item_id in item_ids}
        self.methods = {item_id: chosen[item_id].method for item_id in item_ids}

    def _parse_name(self, name: str, location: str) -> str:
        try:
            return "" if self.multi_label and not name else parse_class_name(name)
        except InvalidInputError as error:
            raise InvalidInputError(f"{location}: {error}") from None

    def _import_predictions(self, predictions: Sequence[LabelEntry]) -> None:
        resolved = [entry._replace(id=self.resolve_id(entry.id, entry.location)) for entry in predictions]
        self.add_hints(resolved)
        log.warning(
            "%s: %r for %r is a model's prediction, so it is kept as a hint and not as a label (%d in all)",
            resolved[0].location,
            resolved[0].label,
            resolved[0].id,
            len(resolved),
        )

    def _verify_draw_answers(
        self, entries: list[LabelEntry], source: str, has_draw_columns: bool
    ) -> list[LabelEntry]:
        """Return one file's `entries`, with those that answer an audit's draws verified."""
        if all(entry.method in VERIFIED_METHODS for entry in entries):
            return entries
        item_ids = {entry.id for entry in entries}
        drawn = self.find_drawn(item_ids)
        # An inherited table may have a `skip` column too, but few of its rows are drawn.
        is_draws_file = drawn >= item_ids or (has_draw_columns and 2 * len(drawn) >= len(item_ids))
        if is_draws_file:
            method = PICKED if has_draw_columns else COPIED  # any other table may be an old one
            entries = [
                e._replace(method=method) if e.can_answer_draw and e.id in drawn else e for e in entries
            ]
        if ignored := drawn - {entry.id for entry in entries if entry.method in VERIFIED_METHODS}:
            log.warning(
                "%s: %d of its labels, such as that of %r, are for drawn items but do not count as answers; "
                "put the answers in the draws file, or in a table of drawn items only",
                source,
                len(ignored),
                min(ignored),
            )
        return entries

    def _get_known_classes(self) -> set[str]:
        """Return the job's classes, and the exact names that are not a variant spelling of one of those."""
        job_values = {parse_cell_value(name.casefold()) for name in {*self.classes} - self._exact_names}
        new_names = {
            name for name in self._exact_names if parse_cell_value(name.casefold()) not in job_values
        }
        return {*self.classes, *new_names}

    def _respell_entries(self, known_classes: Collection[str]) -> list[SourcedEntry]:
        """Return every entry with its source's path, after renames and with one spelling per number."""
        entries = {_resolve_source(source): self._apply_renames(source) for source in self._entries}
        names = _locate_names(chain.from_iterable(entries.values()))
        spellings = {} if self.case_sensitive else find_canonical_spellings(names, known_classes)
        return [
            (path, entry) for path, group in entries.items() for entry in _rename_classes(group, spellings)
        ]

    def _apply_renames(self, source: str) -> list[LabelEntry]:
        """Return the entries of `source`, with other files' renames applied to the items that both have."""
        entries = self._entries[source]
        for other_source, renames in self._renames.items():
            if renames and other_source != source:
                other_labels = {(entry.id, entry.label) for entry in self._entries[other_source]}
                entries = [
                    entry._replace(label=name)
                    if (name := renames.get(hash_class_name(entry.label)))
                    and (entry.id in self.examples or (entry.id, name) in other_labels)
                    else entry
                    for entry in entries
                ]
        return entries

    def _check_conflicts(self, conflicts: Sequence[tuple[LabelEntry, LabelEntry]]) -> None:
        """Refuse two labels for one item, unless the answer to a draw replaces an unverified label."""
        drawn = self.find_drawn({entry.id for _, entry in conflicts}) if conflicts else set()
        for chosen, entry in conflicts:
            is_answer = chosen.method in VERIFIED_METHODS and entry.method not in VERIFIED_METHODS
            if not (is_answer and entry.id in drawn):
                raise InvalidInputError(
                    f"{entry.location}: {entry.id!r} has two labels, {entry.label!r} and "
                    f"{chosen.label!r} ({chosen.location}); {SINGLE_LABEL_REMEDY}"
                )


def _locate_names(entries: Iterable[LabelEntry]) -> dict[str, str]:
    """Return the first location of each class name in `entries`."""
    return collect_locations(
        (name, entry.location) for entry in entries for name in (entry.label, *entry.absent)
    )


def _rename_classes(entries: Sequence[LabelEntry], names: Mapping[str, str]) -> Sequence[LabelEntry]:
    if all(name == new_name for name, new_name in names.items()):
        return entries
    return [
        e._replace(label=names.get(e.label, e.label), absent=tuple(names.get(tag, tag) for tag in e.absent))
        for e in entries
    ]


def _check_case_variants(locations: Mapping[str, str], known_classes: Collection[str]) -> None:
    """Refuse a class in `locations`, but not in `known_classes`, that differs from another only in case."""
    if conflict := find_case_conflict(locations, known_classes):
        name, other = conflict
        raise InvalidInputError(
            f"{locations[name]}: the label {name!r} differs only in case from {other!r} "
            f"({locations[other]}); if they are two classes, pass --case-sensitive"
        )


def _check_joined_labels(locations: Mapping[str, str], known_classes: Collection[str]) -> None:
    """Refuse a class in `locations`, but not in `known_classes`, that is a list of classes."""
    for name, parts in find_joined_labels(locations).items():
        if name not in known_classes:
            error = create_multiple_labels_error(locations[name], parts)
            raise InvalidInputError(f"{error}; to take the names as they are, pass --case-sensitive")


def _resolve_source(source: str) -> str:
    return source if "://" in source else Path(source).resolve().as_posix()
