// Class names: normalization, search, completion, and confirmation of a probable typo.

import { showDialog } from "./dialogs.js";
import { createElement } from "./dom.js";
import { findClass, job } from "./job_state.js";

// Shorter names that differ in one letter are usually distinct classes, such as RBC and WBC.
const MIN_TYPO_LENGTH = 5;
const MIN_TRANSPOSITION_LENGTH = 4;
// From this length, two transposed letters rarely spell another word, unlike "trail" and "trial".
const MIN_DEFAULT_CORRECTION_LENGTH = 6;
const MIN_DOUBLE_TYPO_LENGTH = 9;

/** Applies the server's normalization of labels. */
export const normalizeLabel = (text) =>
  text
    .replace(/[\u00ad\u200b\u200e\u200f\u2060\ufeff]/g, "")
    .normalize("NFC")
    .trim()
    .replace(/\s+/g, " ");

const foldCase = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();

/** Removes case, accents and word separators. */
const toSearchKey = (text) => foldCase(text).replace(/[\s_-]/g, "");

export const listClassesWithPrefix = (prefix) =>
  job.classes.filter(({ name }) => foldCase(name).startsWith(foldCase(prefix)));

/** Returns the classes whose names contain `text`, the best match first. */
export function searchClasses(text) {
  const query = toSearchKey(text);
  const getRank = ({ name }) =>
    [name === text, toSearchKey(name) === query, toSearchKey(name).startsWith(query), true].indexOf(true);
  return job.classes
    .filter(({ name }) => toSearchKey(name).includes(query))
    .sort((first, second) => getRank(first) - getRank(second));
}

/** Returns the name of the only class that starts with `text`. A number is not extended: 1 is not 10. */
export function completeClassName(text) {
  const [match, ...otherMatches] = listClassesWithPrefix(text);
  if (!match || otherMatches.length) return undefined;
  const suffix = foldCase(match.name).slice(foldCase(text).length);
  const hasEquivalent = job.classes.some(({ name }) => toSearchKey(name) === toSearchKey(text));
  return hasEquivalent || (/\d$/.test(text) && /^\d/.test(suffix)) ? undefined : match.name;
}

/** Returns the class choice for exactly `name`. */
export const createClassChoice = (name) => ({ name, isNewClass: !findClass(name) });

/**
 * Resolves to the class choice for the typed `name`, or to undefined if the annotator cancels. If `name` is
 * new and resembles a class other than `ignoredName`, a dialog asks which of the two is meant.
 */
export async function confirmClassName(name, ignoredName) {
  const typedKey = toSearchKey(name);
  const candidates = findClass(name) ? [] : job.classes.filter((entry) => entry.name !== ignoredName);
  const variant = candidates.find((entry) => isSpellingVariant(toSearchKey(entry.name), typedKey));
  const similar = variant ?? candidates.find((entry) => isPossibleTypo(toSearchKey(entry.name), typedKey));
  if (!similar) return createClassChoice(name);
  const options = [
    { text: `Make “${name}” a new class`, choice: { name, isNewClass: true } },
    { text: `Use “${similar.name}”`, choice: { name: similar.name } },
  ];
  if (variant) options.reverse(); // Enter chooses the first
  const index = await showDialog(
    `Did you mean “${similar.name}”?`,
    createElement("p", {}, `“${name}” is very like a class that you have.`),
    ...options.map((option) => option.text),
  );
  return options[index]?.choice;
}

/** Returns whether two search keys almost certainly name one class. */
const isSpellingVariant = (first, second) =>
  first === second || (first.length >= MIN_DEFAULT_CORRECTION_LENGTH && isTransposition(first, second));

function isPossibleTypo(first, second) {
  const length = Math.min(first.length, second.length);
  // Names with different first letters are usually distinct classes too, such as "shirt" and "t-shirt".
  if (length < MIN_TYPO_LENGTH || first[0] !== second[0])
    return length >= MIN_TRANSPOSITION_LENGTH && isTransposition(first, second);
  const maxDistance = length >= MIN_DOUBLE_TYPO_LENGTH ? 2 : 1;
  return haveSameDigits(first, second) && computeEditDistance(first, second) <= maxDistance;
}

/** "type 1" and "type 2" are distinct classes. */
const haveSameDigits = (first, second) => first.replace(/\D/g, "") === second.replace(/\D/g, "");

const sortCharacters = (text) => [...text].sort().join("");

const isTransposition = (first, second) =>
  sortCharacters(first) === sortCharacters(second) &&
  haveSameDigits(first, second) &&
  computeEditDistance(first, second) === 1;

/** Counts insertions, deletions, substitutions and transpositions (the optimal string alignment distance). */
function computeEditDistance(first, second) {
  const distances = [Array.from({ length: second.length + 1 }, (_, column) => column)];
  for (let row = 1; row <= first.length; row++) {
    distances[row] = [row];
    for (let column = 1; column <= second.length; column++) {
      const isTransposed =
        row > 1 &&
        column > 1 &&
        first[row - 1] === second[column - 2] &&
        first[row - 2] === second[column - 1];
      distances[row][column] = Math.min(
        distances[row - 1][column] + 1,
        distances[row][column - 1] + 1,
        distances[row - 1][column - 1] + (first[row - 1] !== second[column - 1]),
        isTransposed ? distances[row - 2][column - 2] + 1 : Infinity,
      );
    }
  }
  return distances[first.length][second.length];
}
