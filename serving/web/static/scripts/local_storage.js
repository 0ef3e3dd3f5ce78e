// JSON values in `localStorage`, scoped to this job. If storage is full or disabled, nothing persists.

const KEY_PREFIX = `${location.pathname} `;

function tryStorage(operation) {
  try {
    return operation(localStorage);
  } catch {
    return undefined;
  }
}

export const readStored = (key) =>
  tryStorage((storage) => JSON.parse(storage.getItem(KEY_PREFIX + key))) ?? undefined;

export const writeStored = (key, value) =>
  tryStorage((storage) => storage.setItem(KEY_PREFIX + key, JSON.stringify(value)));

export const removeStored = (key) => tryStorage((storage) => storage.removeItem(KEY_PREFIX + key));

export const listStoredKeys = (prefix) =>
  (tryStorage(Object.keys) ?? [])
    .filter((key) => key.startsWith(KEY_PREFIX + prefix))
    .map((key) => key.slice(KEY_PREFIX.length));
