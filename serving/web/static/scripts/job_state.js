// The server's latest `JobState`, with this tab's unsaved steps applied to its classes and counts.

import { readStored, writeStored } from "./local_storage.js";

export const CLASS_KEYS = [..."1234567890"];

export const job = { classes: [], renamed_classes: {}, revision: -1, labelled_count: 0, estimate: null };

const listeners = new Set();
const keysByClass = new Map(readStored("keys"));

export const addJobListener = (listener) => listeners.add(listener);

export const getAnnotator = () => readStored("annotator") ?? job.annotator ?? "";

export const findClass = (name) => job.classes.find((entry) => entry.name === name);

export const getClassKey = (name) => keysByClass.get(name);

export const findClassByKey = (key) => job.classes.find((entry) => keysByClass.get(entry.name) === key);

/** Returns the current name of the class that was called `name`, or undefined if it does not exist. */
export const resolveClassName = (name) =>
  (findClass(name) ?? (Object.hasOwn(job.renamed_classes, name) && findClass(job.renamed_classes[name])))
    ?.name;

/** Returns the URL of the image of `card`, and records the revision, so a step can name what was displayed. */
export function getCardImageUrl(card, size) {
  card.seenRevision ??= Math.max(job.revision, 0);
  return getImageUrl(card.id, size);
}

/** A browser reuses an image by its URL without revalidation, so `revision` is part of the URL. */
export const getImageUrl = (itemId, size) =>
  `picture/${size}?id=${encodeURIComponent(itemId)}&revision=${job.revision}`;

export function updateJob(fields = {}) {
  Object.assign(job, fields);
  assignClassKeys();
  for (const listener of listeners) listener();
}

/** Moves `itemId` from the classes `oldNames` to `newNames` in the counts. */
export function updateClassCounts(itemId, oldNames, newNames) {
  const oldClasses = oldNames.map(findClass).filter(Boolean);
  for (const name of newNames) {
    if (!findClass(name)) job.classes.push({ name, count: 0, example_id: itemId, description: null });
    findClass(name).count += 1;
  }
  for (const oldClass of oldClasses) {
    if (--oldClass.count <= 0 && oldClass.description === null)
      job.classes = job.classes.filter((entry) => entry !== oldClass);
  }
}

/** A class keeps its key while it exists, also through a rename. A class named as a digit gets that digit. */
function assignClassKeys() {
  const names = new Set(job.classes.map((entry) => entry.name));
  for (const [name, key] of [...keysByClass]) {
    const currentName = resolveClassName(name);
    const canKeepKey = currentName === key || !(names.has(key) || CLASS_KEYS.includes(currentName));
    if (currentName === name && canKeepKey) continue;
    keysByClass.delete(name);
    if (currentName && canKeepKey && !keysByClass.has(currentName)) keysByClass.set(currentName, key);
  }
  for (const name of names) {
    if (keysByClass.has(name) || /^\d\d+$/.test(name)) continue;
    const usedKeys = new Set(keysByClass.values());
    const key = CLASS_KEYS.includes(name)
      ? name
      : CLASS_KEYS.find((candidate) => !usedKeys.has(candidate) && !names.has(candidate));
    if (key) keysByClass.set(name, key);
  }
  writeStored("keys", [...keysByClass]);
}
