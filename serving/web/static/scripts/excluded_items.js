// The items that were left out of a Confirm grid. Each has its own storage key, so tabs cannot overwrite
// each other's. A marked item is still displayed in grids. Once its grid is accepted it is deferred:
// later grids omit it.

import { listStoredKeys, readStored, removeStored, writeStored } from "./local_storage.js";

const KEY_PREFIX = "excluded ";

// A copy of this tab's entries, for a browser whose storage is disabled.
const unstoredEntries = new Map();

const readEntry = (itemId) => readStored(KEY_PREFIX + itemId) ?? unstoredEntries.get(itemId);

export function excludeItem(itemId, { isDeferred }) {
  writeStored(KEY_PREFIX + itemId, { isDeferred });
  if (!readStored(KEY_PREFIX + itemId)) unstoredEntries.set(itemId, { isDeferred });
}

export function includeItem(itemId) {
  removeStored(KEY_PREFIX + itemId);
  unstoredEntries.delete(itemId);
}

export const isExcluded = (itemId) => Boolean(readEntry(itemId));

export const listExcludedIds = () => [
  ...listStoredKeys(KEY_PREFIX).map((key) => key.slice(KEY_PREFIX.length)),
  ...unstoredEntries.keys(),
];

export const listDeferredIds = () => listExcludedIds().filter((itemId) => readEntry(itemId)?.isDeferred);
