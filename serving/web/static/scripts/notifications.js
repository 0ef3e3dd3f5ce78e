// Toasts for what has just happened, and a banner for errors.

import { createButton, createElement, findElement, setChildren } from "./dom.js";

const MIN_TOAST_MS = 1400;
const TOAST_MS_PER_CHARACTER = 80;

const errorsByKind = new Map();
let toastTimer;

export function showToast(text) {
  const toast = findElement("#toast");
  toast.textContent = text;
  toast.classList.add("shown");
  clearTimeout(toastTimer);
  const duration = Math.max(MIN_TOAST_MS, TOAST_MS_PER_CHARACTER * text.length);
  toastTimer = setTimeout(() => toast.classList.remove("shown"), duration);
}

/** Sets the one error of this `kind`, which stays until it is cleared or, if `canDismiss`, dismissed. */
export function showError(kind, text, { canDismiss = false } = {}) {
  if (errorsByKind.get(kind)?.text === text) return;
  errorsByKind.set(kind, { kind, text, canDismiss });
  renderBanner();
}

export function clearError(kind) {
  if (errorsByKind.delete(kind)) renderBanner();
}

/** Displays the oldest error, unless there is one about unsaved steps. */
function renderBanner() {
  const error = errorsByKind.get("saving") ?? errorsByKind.values().next().value;
  const banner = findElement("#problem");
  banner.hidden = !error;
  if (!error) return;
  setChildren(
    banner,
    createElement("span", {}, error.text),
    error.canDismiss && createButton("Dismiss", () => clearError(error.kind)),
  );
}
