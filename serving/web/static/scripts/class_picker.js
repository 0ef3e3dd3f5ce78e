// The class list beside every image, and the text field that filters it or names a new class.

import {
  completeClassName,
  confirmClassName,
  createClassChoice,
  normalizeLabel,
  searchClasses,
} from "./class_names.js";
import { createElement, findElement, setChildren } from "./dom.js";
import { formatCount } from "./format.js";
import { addJobListener, CLASS_KEYS, findClass, getClassKey, getImageUrl, job } from "./job_state.js";

const filter = findElement("#filter");
const list = findElement("#classes");
const rowsByIdentity = new Map();
let options = [];
let movedSelection = null; // the option's name, once the arrow keys have moved the selection
let suggestedName = null; // the default option's name, which is fixed between keystrokes
let labelTarget = null; // labels the image that was current when typing started
let isConfirming = false;
let captureTarget = () => undefined;
let lastDeletionTime = -Infinity;
let checkedNames = [];

/** `capture` returns a function that applies a class choice to the image that is current at that moment. */
export function setTargetProvider(capture) {
  captureTarget = capture;
}

/** Marks the rows of the tags that the current image has. */
export function setCheckedClasses(names) {
  if (JSON.stringify(names) === JSON.stringify(checkedNames)) return;
  checkedNames = names;
  renderOptions();
}

/** Returns whether a class name is being typed or confirmed for a captured image. */
export const isChoosingClass = () => Boolean(labelTarget) || isConfirming;

/** Returns the `timeStamp` of the last event that emptied the text field. */
export const getLastDeletionTime = () => lastDeletionTime;

/** Focuses the text field. `text` and `target` continue a name whose first keys were taken as commands. */
export function startTyping(text = "", target = null) {
  filter.focus();
  [filter.value, labelTarget] = [text, target];
  updateSuggestion();
}

export function stopTyping() {
  [filter.value, labelTarget] = ["", null];
  if (document.activeElement === filter) findElement(".view:not([inert])")?.focus();
  updateSuggestion();
}

function updateSuggestion() {
  const text = normalizeLabel(filter.value);
  movedSelection = null;
  suggestedName = text ? (findClass(text)?.name ?? completeClassName(text) ?? text) : null;
  renderOptions();
  if (text) list.scrollTop = 0;
}

function listClassesByKey() {
  const getRank = ({ name }) => [...CLASS_KEYS, undefined].indexOf(getClassKey(name));
  return job.classes.toSorted(
    (first, second) =>
      getRank(first) - getRank(second) || first.name.localeCompare(second.name, "en", { numeric: true }),
  );
}

function renderOptions() {
  const text = normalizeLabel(filter.value);
  options = (text ? searchClasses(text) : listClassesByKey()).map((entry) => ({
    name: entry.name,
    row: getClassRow(entry),
  }));
  if (text && !findClass(text)) options.push({ name: text, row: getNewClassRow(text) });
  // What Enter chooses is listed first, so it is always in view.
  options.sort((first, second) => (second.name === suggestedName) - (first.name === suggestedName));
  const rows = options.map(({ row }) => row);
  for (const [identity, row] of rowsByIdentity) {
    if (!text && !rows.includes(row)) rowsByIdentity.delete(identity);
  }
  const selected = findSelectedOption();
  rows.forEach((row, index) => {
    row.id = `option-${index}`;
    row.ariaSelected = row === selected?.row;
  });
  if (rows.length !== list.children.length || rows.some((row, index) => row !== list.children[index]))
    setChildren(list, rows);
  filter.setAttribute("aria-activedescendant", selected?.row.id ?? "");
  findElement("#no-classes").hidden = options.length > 0;
}

const findSelectedOption = () => options.find(({ name }) => name === (movedSelection ?? suggestedName));

function getOrCreateRow(identity, choice, createChildren) {
  const key = JSON.stringify(identity);
  if (!rowsByIdentity.has(key)) {
    const attributes = {
      class: "class",
      role: "option",
      // The text field keeps the focus, and with it its text and target, until the click.
      onpointerdown: (event) => event.preventDefault(),
      onclick: () => takeTarget()?.(choice),
    };
    rowsByIdentity.set(key, createElement("div", attributes, createChildren()));
  }
  return rowsByIdentity.get(key);
}

function getClassRow({ name, count, example_id }) {
  const key = getClassKey(name);
  const row = getOrCreateRow([name, example_id, key], { name }, () => [
    createThumbnail(example_id),
    createElement("b", { title: name }, name),
    createElement("small"),
    createElement("kbd", {}, key),
  ]);
  row.querySelector("small").textContent = formatCount(count);
  row.ariaChecked = checkedNames.includes(name) || null;
  row.ariaLabel = `${name}, ${formatCount(count)} labelled${key ? `, key ${key}` : ""}`;
  return row;
}

const getNewClassRow = (name) =>
  getOrCreateRow([name], { name, isNewClass: true }, () => [
    createElement("span", { class: "plus", "aria-hidden": "true" }, "+"),
    createElement("b", {}, `New class “${name}”`),
  ]);

/** Returns a class's thumbnail, which is blank if the example's file is missing. */
export function createThumbnail(itemId) {
  return createElement("img", {
    loading: "lazy",
    alt: "",
    src: Boolean(itemId) && getImageUrl(itemId, "small"),
    onerror: (event) => event.target.removeAttribute("src"),
  });
}

/** Ends typing, and returns the function that labels the image that the typing was about. */
function takeTarget() {
  const target = labelTarget ?? captureTarget();
  stopTyping();
  return target;
}

/** Applies the selected option, or exactly the typed text if `isLiteral`. */
export async function submitTyping({ isLiteral }) {
  const text = normalizeLabel(filter.value);
  const name = isLiteral ? text : (movedSelection ?? suggestedName);
  if (!name) return;
  const needsConfirmation = !isLiteral && !movedSelection && name === text && !findClass(name);
  const target = takeTarget();
  if (!needsConfirmation) return target?.(name === text ? createClassChoice(name) : { name });
  isConfirming = true;
  const choice = await confirmClassName(name);
  isConfirming = false;
  if (choice) target?.(choice);
}

function moveSelection(offset) {
  const index = options.indexOf(findSelectedOption());
  const option = options.at(((index < 0 && offset < 0 ? 0 : index) + offset) % options.length);
  movedSelection = option.name;
  renderOptions();
  option.row.scrollIntoView({ block: "nearest" });
}

function handleKeydown(event) {
  const offset = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (event.isComposing) return;
  if (offset && options.length) moveSelection(offset);
  else if (event.key === "Enter" && !event.repeat) submitTyping({ isLiteral: event.shiftKey });
  else if (event.key === "Escape") stopTyping();
  else if (event.key === "Backspace" && !filter.value) handleEmptyFilter(event);
  else return;
  event.preventDefault();
  event.stopPropagation();
}

/** Returns the keyboard to the view, so that a digit is a class key again. */
function handleEmptyFilter(event) {
  lastDeletionTime = event.timeStamp;
  stopTyping();
}

filter.addEventListener("input", (event) => {
  if (!filter.value && !event.isComposing) return handleEmptyFilter(event);
  labelTarget ??= captureTarget();
  updateSuggestion();
});
// The field is still the active element if it is the window that has lost the focus.
filter.addEventListener("blur", () => document.activeElement === filter || stopTyping());
filter.addEventListener("keydown", handleKeydown);
addJobListener(renderOptions);
