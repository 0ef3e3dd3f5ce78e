"""Detection of renamed and merged classes, so that an open view can follow its class."""

import math
from threading import Lock

from sdk.api.responses import PoolDescription
from sdk.client import Pool


class RenameTracker:
    """Detects class renames by comparing successive pool descriptions. It is thread-safe."""

    def __init__(self, pool: Pool) -> None:
        self._pool, self._lock = pool, Lock()
        self._previous = pool.describe()
        self._current_names = dict[str, str]()

    def find_renames(self, description: PoolDescription) -> dict[str, str]:
        """Return, by former name, the current name of each class renamed since this tracker was created.

        A rename raises `reset_revision`, and the class's example item then has the new name as its label.
        """
        with self._lock:
            if description.revision > self._previous.revision:
                renames = self._compare_classes(self._previous, description)
                current_names = {old: renames.get(new, new) for old, new in self._current_names.items()}
                self._current_names = {
                    old: new
                    for old, new in (current_names | renames).items()
                    if old not in description.classes
                }
                self._previous = description
            return self._current_names

    def _compare_classes(self, previous: PoolDescription, current: PoolDescription) -> dict[str, str]:
        if current.reset_revision <= previous.revision:
            return {}
        old_names = {
            item_id: name for name, item_id in previous.examples.items() if name not in current.classes
        }

        def count_gained_items(name: str) -> float:
            return current.classes.get(name, 0) - previous.classes.get(name, -math.inf)

        # Of an item's several tags, the renamed one is new or has gained items.
        return {
            old_names[item.id]: name
            for item in self._pool.list_items(ids=old_names)
            if (name := max(item.labels, key=count_gained_items, default=""))
            and (not current.multi_label or count_gained_items(name) > 0)
        }
