// Keyboard shortcuts. A letter always types a class name, so every command is on another key.

import { getLastDeletionTime, startTyping } from "./class_picker.js";
import { showDialog } from "./dialogs.js";
import { handleDigitKey, resetDigitPrefix } from "./digit_keys.js";
import { createElement, createTable, findElement } from "./dom.js";
import { undoLastStep } from "./undo.js";

// A Backspace this soon after one that deleted text is part of the same deletion, and is not an undo.
const DELETION_TIMEOUT_MS = 700;
const MODIFIER_KEYS = ["Shift", "Control", "Alt", "AltGraph", "Meta", "CapsLock"];

const SHORTCUTS = [
  ["1 to 9, 0", "Give that class, or toggle that tag"],
  ["Letters, or /", "Filter the classes, or name a new one"],
  ["Enter", "Take the highlighted class, a likely guess, the ticked tags, or a whole grid"],
  ["Shift Enter", "Take exactly what is typed"],
  ["Space", "Skip, or toggle a picture in a grid"],
  ["→, ←", "Yes or no, in Find"],
  ["Backspace, Ctrl Z", "Undo your last step"],
  ["+, −, Shift and arrows", "Zoom and pan"],
  ["Comma, full stop", "The previous or next picture of a group"],
  ["*", "Find more like this"],
  ["[, ]", "The previous or next view"],
];

let lastKey = { isIgnoredBackspace: false, timeStamp: -Infinity };

export function showShortcuts() {
  const rows = SHORTCUTS.map(([keys, action]) => [createElement("kbd", {}, keys), action]);
  showDialog("Keys", createTable(["Key", "Does"], rows), "Close");
}

/** `getView` returns the open view, or null while it is being replaced. */
export function listenToKeyboard(getView) {
  addEventListener("keydown", (event) => {
    if (MODIFIER_KEYS.includes(event.key) || isHandledByBrowser(event)) return;
    const isIgnoredBackspace = event.key === "Backspace" && continuesDeletion(event);
    lastKey = { isIgnoredBackspace, timeStamp: event.timeStamp };
    if (isIgnoredBackspace || handleShortcut(getView(), event)) event.preventDefault();
  });
}

const isUndoKey = ({ key, ctrlKey, metaKey }) => key === "Backspace" || ((ctrlKey || metaKey) && key === "z");

function isHandledByBrowser(event) {
  const { key, target } = event;
  const hasModifier = (event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph");
  const activatesControl = ["Enter", " "].includes(key) && target.matches("a, button:not(.grid *)");
  const operatesSelect = target.matches("select") && (key.length > 1 || key === " ");
  const isTextEntry = findElement("dialog") || target.matches("input");
  return isTextEntry || activatesControl || operatesSelect || (hasModifier && !isUndoKey(event));
}

function continuesDeletion({ timeStamp }) {
  const followsDeletion = getLastDeletionTime() > lastKey.timeStamp;
  if (!followsDeletion && !lastKey.isIgnoredBackspace) return false;
  return timeStamp - Math.max(getLastDeletionTime(), lastKey.timeStamp) < DELETION_TIMEOUT_MS;
}

/** Returns whether the browser's default action for `event` must be prevented. */
function handleShortcut(view, event) {
  const { key } = event;
  // A held key must not answer for a series of images, so only navigation keys repeat.
  if (event.repeat && !/^(Arrow|Page)/.test(key)) return true;
  if (isUndoKey(event)) resetDigitPrefix();
  else if (view?.captureTarget && handleDigitKey(view, event)) return false;
  const viewOffset = { "[": -1, "]": 1 }[key];
  if (viewOffset) openAdjacentView(viewOffset);
  else if (key === "?") showShortcuts();
  else if (!view?.captureTarget) return false;
  else if (isUndoKey(event)) undoLastStep(view);
  else if (!view.handleKey(event)) {
    if (key === "/" || /^[\p{L}\p{N}]$/u.test(key) || ["Process", "Dead"].includes(key)) startTyping();
    return key === "/";
  }
  return true;
}

function openAdjacentView(offset) {
  const links = [...document.querySelectorAll("nav a")];
  links.at((links.findIndex((link) => link.ariaCurrent) + offset) % links.length).click();
}
