// Digit keys. A digit labels at once. If the keys that follow show that it began a name, such as "4x4", its
// step is revoked and the name goes to the image that was current at the first digit. A digit that toggles a tag
// never begins a name, since several digits and Enter are an ordinary answer there.

import { listClassesWithPrefix } from "./class_names.js";
import { startTyping, submitTyping } from "./class_picker.js";
import { findClass, findClassByKey, job } from "./job_state.js";
import { createSavepoint } from "./undo.js";

// Nobody judges a new image and responds in less than this, so a key that follows sooner is part of a word.
const REACTION_MS = 300;
// The longest pause within a new name, for a key that has no other likely meaning.
const NEW_NAME_PAUSE_MS = 450;
// The longest pause within the name of an existing class.
const KNOWN_NAME_PAUSE_MS = 700;
const MAX_PREFIX_LENGTH = 4; // a longer sequence of digits is fast labelling

let prefix = null; // the latest digits, which may turn out to begin a name

export function resetDigitPrefix() {
  prefix = null;
}

/** Returns whether `event` belongs to a digit or to a name that digits began, and needs no other handling. */
export function handleDigitKey(view, event) {
  const { key } = event;
  const isContinuation = continuesPrefix(event);
  const keyedClass = findClassByKey(key);
  if (keyedClass) {
    const target = view.captureTarget();
    if (!isContinuation) prefix = { text: "", target, rollBack: createSavepoint(view) };
    extendPrefix(event);
    target({ name: keyedClass.name });
    event.preventDefault();
    return true;
  }
  if (isContinuation && key === " ") {
    extendPrefix(event); // it skips, unless a letter follows
    return false;
  }
  const previous = prefix;
  resetDigitPrefix();
  if (!isContinuation || previous.text.length > MAX_PREFIX_LENGTH) return false;
  if (key === "Enter") event.preventDefault();
  if (key === "Enter" && previous.text.length === 1) return true; // the digit was the class's full name
  previous.rollBack();
  startTyping(previous.text, previous.target);
  if (key === "Enter" && (event.shiftKey || findClass(previous.text))) submitTyping({ isLiteral: true });
  return true;
}

function extendPrefix({ key, timeStamp }) {
  Object.assign(prefix, { text: prefix.text + key, timeStamp });
}

function continuesPrefix({ key, timeStamp }) {
  if (!prefix || job.multi_label) return false;
  const elapsed = timeStamp - prefix.timeStamp;
  if (key === "Enter") {
    if (findClass(prefix.text)) return elapsed < (prefix.text.length > 1 ? KNOWN_NAME_PAUSE_MS : REACTION_MS);
    return /^\d\d+$/.test(prefix.text) && elapsed < REACTION_MS;
  }
  if (key.length > 1) return false;
  if (listClassesWithPrefix(prefix.text + key).length) return elapsed < KNOWN_NAME_PAUSE_MS;
  if ("/?[]*+=".includes(key)) return false;
  const hasOtherMeaning = key === " " || findClassByKey(key) || listClassesWithPrefix(key).length;
  return elapsed < (hasOtherMeaning ? REACTION_MS : NEW_NAME_PAUSE_MS);
}

addEventListener("pointerdown", resetDigitPrefix);
