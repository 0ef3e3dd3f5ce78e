"""Resolution of the names in a file to the ids of a job's items: images, regions and frames."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path

from sdk.core import limits
from sdk.core.errors import InvalidInputError
from sdk.imaging.discovery import normalize_unicode
from sdk.imaging.regions import format_region_id, parse_item_id
from serving.formats.readers.id_matching import ImageIdMatcher
from serving.formats.readers.image_references import ImageReference, match_references

log = logging.getLogger("fewpick")

_FRAGMENT = re.compile(r"#(t|xywh)=")


def collect_locations[K](pairs: Iterable[tuple[K, str]]) -> dict[K, str]:
    """Return the first location that is not "" for each name in `pairs`."""
    locations: dict[K, str] = {}
    for name, location in pairs:
        locations[name] = locations.get(name) or location
    return locations


@dataclass
class ItemResolver:
    """`item_ids` are the ids that exist. With None, as for a pool, ids are taken as written."""

    item_ids: Collection[str] | None = None
    image_directory: Path | None = None
    _: KW_ONLY
    source_directory: Path | None = None  # the directory of the file that is being read
    # The current id of each box that an earlier version of fewpick read at another position, by its id then.
    former_ids: dict[str, str] = field(default_factory=dict)
    load_former_ids: Callable[[], Mapping[str, str]] = dict  # called only if a region's id is unknown

    @cached_property
    def has_regions(self) -> bool:
        return any(parse_item_id(item_id)[1] for item_id in islice(self.item_ids or (), 1))

    @cached_property
    def file_ids(self) -> Collection[str] | None:
        """The ids of the images and videos that the items are parts of, followed by the items' own ids."""
        if self.item_ids is None or not self._items_by_file:
            return self.item_ids
        return dict.fromkeys([*self._items_by_file, *self.item_ids])

    def list_items_of(self, file_id: str) -> list[str]:
        """Return the ids of the regions or frames of `file_id`, or else `file_id` if it is an item."""
        is_item = self.item_ids is None or file_id in self.item_ids
        return [file_id] if is_item else self._items_by_file.get(file_id, [])

    def match_ids(self, raw_id: str, base_directory: Path | None = None) -> list[str]:
        """Return the ids of the items that `raw_id`, a name or a path from a file, may refer to."""
        if self.item_ids is None:
            return [name] if (name := normalize_unicode(raw_id).strip()) else []
        if raw_id in self.item_ids:
            return [raw_id]
        base_directory = base_directory or self.source_directory
        if not self.has_regions:
            return self._matcher.match_ids(raw_id, base_directory)
        name, box = parse_item_id(raw_id.strip())
        region_ids = (
            [format_region_id(i, box) for i in self._matcher.match_ids(name, base_directory)] if box else []
        )
        return [item_id for item_id in region_ids if item_id in self.item_ids] or [
            alias for item_id in region_ids if (alias := self._aliases.get(item_id, "")) in self.item_ids
        ]

    def find_stored_id(self, stored_id: str) -> str:
        """Return this job's id for another job's item `stored_id`. It differs only for a moved box."""
        is_unknown_region = self.has_regions and stored_id not in (self.item_ids or ())
        return self._aliases.get(stored_id, stored_id) if is_unknown_region else stored_id

    def resolve_id(self, raw_id: str, location: str) -> str:
        """Return the only id that `raw_id` matches, or raise an error that names `location`."""
        if len(matches := self.match_ids(raw_id)) == 1:
            return matches[0]
        raise self._create_match_error(raw_id, matches, location)

    def resolve_references(
        self,
        locations: Mapping[ImageReference, str],
        *,
        allows_unmatched: bool,
        warn: Callable[..., None] = log.warning,
    ) -> dict[ImageReference, str]:
        """Return the id of each reference in one source. One whose location is "" need not match.

        References to another directory's images are counted in a warning. With `allows_unmatched`, so are
        those that match no image. Raise an error for any other that has no single match, or if none has.
        """
        matches = match_references(locations, self.match_ids, self.image_directory)
        ids = {reference: match[0] for reference, match in matches.items() if match and len(match) == 1}
        unmatched = [
            reference for reference, location in locations.items() if location and reference not in ids
        ]
        for reference in unmatched:
            if (match := matches[reference]) or not (match is None or allows_unmatched):
                raise self._create_match_error(reference.names[-1], match, locations[reference])
        if unmatched:
            location, name = locations[unmatched[0]], unmatched[0].names[-1][: limits.ID_LENGTH]
            if not ids:
                error = self._create_match_error(name, [], location)
                raise InvalidInputError(f"{error} (the source's images are not in the directory)")
            warn("%s: left out %r, which is not in the directory (%d in all)", location, name, len(unmatched))
        return ids

    def resolve_ids(self, locations: Mapping[str, str], *, allows_unmatched: bool = False) -> dict[str, str]:
        """Return the id of each raw id in `locations`, as `resolve_references` does."""
        exact_ids = {raw_id: raw_id for raw_id in locations if raw_id in (self.item_ids or ())}
        references = {
            ImageReference.from_name(i): text for i, text in locations.items() if i not in exact_ids
        }
        references |= dict.fromkeys((ImageReference((raw_id,)) for raw_id in islice(exact_ids, 1)), "")
        ids = self.resolve_references(references, allows_unmatched=allows_unmatched)
        return exact_ids | {reference.names[0]: item_id for reference, item_id in ids.items()}

    def _create_match_error(self, raw_id: str, matches: list[str], location: str) -> InvalidInputError:
        prefix, (name, box) = (
            f"{location}: the id {raw_id[: limits.ID_LENGTH]!r}",
            parse_item_id(raw_id.strip()),
        )
        if matches:
            return InvalidInputError(f"{prefix} could be {matches[0]!r} or {matches[1]!r}")
        if self._matcher.match_ids(name, self.source_directory):
            if box:
                return InvalidInputError(
                    f"{prefix} is a region that is not among the items; give the same --boxes or --tiles"
                )
            cause = (
                "is a whole image, and the items are regions"
                if self.has_regions
                else "is of another directory"
            )
            return InvalidInputError(f"{prefix} {cause}")
        suggestion = "".join(f"; did you mean {i!r}?" for i in self._matcher.suggest_ids(name)[:1])
        return InvalidInputError(f"{prefix} matches no image{suggestion}")

    @cached_property
    def _matcher(self) -> ImageIdMatcher:
        image_ids = {parse_item_id(i)[0] for i in self.item_ids or ()} if self.has_regions else self.item_ids
        return ImageIdMatcher(image_ids or (), self.image_directory)

    @cached_property
    def _aliases(self) -> dict[str, str]:
        """The other id of each moved box, in both directions, since a stored job may have the former one."""
        former_ids = self.former_ids or self.load_former_ids()
        return {current: former for former, current in former_ids.items()} | dict(former_ids)

    @cached_property
    def _items_by_file(self) -> dict[str, list[str]]:
        groups = defaultdict[str, list[str]](list)
        for item_id in self.item_ids or ():
            for fragment in _FRAGMENT.finditer(item_id):
                groups[item_id[: fragment.start()]].append(item_id)
        return groups
