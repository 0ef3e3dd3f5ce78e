// Ordered delivery of steps. Each stays in `localStorage` until the server has acknowledged it.

import { createRandomId, postJson } from "./api.js";
import { findElement } from "./dom.js";
import { formatCount } from "./format.js";
import { getAnnotator, job, updateJob } from "./job_state.js";
import { listStoredKeys, readStored, removeStored, writeStored } from "./local_storage.js";
import { clearError, showError } from "./notifications.js";

const RETRY_MS = 1000;
const MAX_RECENT_TABS = 8;
const KEY_PREFIX = "step ";

/** The holder of this tab's leases. It is not stored, because a duplicated tab would inherit it. */
export const TAB_ID = createRandomId();

// A closed tab's unsaved steps come first. The server applies a step once, whichever tab sends it.
const unsavedSteps = listStoredKeys(KEY_PREFIX).sort().map(readStored).filter(Boolean);
const resolversByStepId = new Map();
const createdStepIds = [];
const refusedStepIds = new Set();
let delivery = null;
let hasFailed = false;

/** Returns the number of steps that this tab has created. */
export const getStepCount = () => createdStepIds.length;

/** Resolves to the number of steps that the server has saved, of those created after `initialCount`. */
export async function countSavedSteps(initialCount) {
  await flushOutbox();
  return createdStepIds.slice(initialCount).filter((id) => !refusedStepIds.has(id)).length;
}

/** Returns the ids of this browser's other tabs that have created steps, the most recent first. */
export const listOtherRecentTabs = () => (readStored("recent tabs") ?? []).filter((id) => id !== TAB_ID);

/** Queues `action`. Resolves to the server's `StepResult`, or to null if the server refuses the step. */
export function sendStep(action) {
  const id = `${Date.now()}-${String(getStepCount()).padStart(8, "0")}-${TAB_ID}`;
  const step = { id, annotator: getAnnotator(), client_id: getClientId(), holder: TAB_ID, action };
  const { promise, resolve } = Promise.withResolvers();
  createdStepIds.push(id);
  resolversByStepId.set(id, resolve);
  writeStored(KEY_PREFIX + id, step);
  writeStored("recent tabs", [TAB_ID, ...listOtherRecentTabs()].slice(0, MAX_RECENT_TABS));
  unsavedSteps.push(step);
  flushOutbox();
  return promise;
}

/** Resolves once every step so far has been saved or refused. */
export function flushOutbox() {
  renderSaveStatus();
  delivery ??= deliverSteps().finally(() => {
    delivery = null;
    if (unsavedSteps.length) return flushOutbox();
  });
  return delivery;
}

/** Returns a function that tells whether a request that starts at this point includes all of the tab's steps. */
export function watchSteps() {
  const [initialCount, wasSaved] = [getStepCount(), !unsavedSteps.length];
  return () => wasSaved && initialCount === getStepCount();
}

/** Applies the server's `state`. Unless it `includesAllSteps`, the optimistic classes and counts are kept. */
export function applyServerState(state, includesAllSteps) {
  if (state.process_id === job.process_id && state.revision < job.revision) return;
  const { classes, renamed_classes, labelled_count, ...otherFields } = state;
  updateJob(includesAllSteps ? state : otherFields);
}

/** Saves all steps, posts `message`, applies the `state` in the response, and returns the response. */
export async function fetchWithState(route, message) {
  await flushOutbox();
  const includesAllSteps = watchSteps();
  const response = await postJson(route, message);
  applyServerState(response.state, includesAllSteps());
  return response;
}

/** Returns the id of this browser profile, which limits an undo to its own steps. */
function getClientId() {
  if (!readStored("client id")) writeStored("client id", TAB_ID);
  return readStored("client id") ?? TAB_ID;
}

async function deliverSteps() {
  while (unsavedSteps.length) {
    const [step] = unsavedSteps;
    try {
      const result = await postJson("steps", step, { keepalive: true });
      completeFirstStep(result);
      applyServerState(result.state, !unsavedSteps.length);
    } catch (error) {
      if (error.isPermanent) discardFirstStep(error);
      else await waitToRetry(error);
    }
  }
}

function completeFirstStep(result) {
  const { id } = unsavedSteps.shift();
  removeStored(KEY_PREFIX + id);
  resolversByStepId.get(id)?.(result);
  resolversByStepId.delete(id);
  hasFailed = false;
  clearError("saving");
  renderSaveStatus();
}

function discardFirstStep(error) {
  const [{ id, action = {} }] = unsavedSteps;
  const [itemId] = action.item_ids ?? Object.keys(action.labels ?? {});
  const subject = itemId ? `answer for ${itemId}` : "last change";
  refusedStepIds.add(id);
  showError(id, `Your ${subject} was not saved: ${error.message}`, { canDismiss: true });
  completeFirstStep(null);
  // An undo of the refused step would revoke the step before it.
  if (unsavedSteps[0]?.action?.type === "undo") completeFirstStep(null);
}

function waitToRetry(error) {
  hasFailed = true;
  renderSaveStatus();
  const count = formatCount(unsavedSteps.length);
  showError("saving", `${count} not saved yet, and kept in this browser. Trying again: ${error.message}`);
  return new Promise((resolve) => setTimeout(resolve, RETRY_MS));
}

function renderSaveStatus() {
  const [className, text] = hasFailed ? ["failed", "Not saved"] : ["busy", "Saving…"];
  findElement("#saving").className = unsavedSteps.length ? className : "";
  findElement("#saving").textContent = unsavedSteps.length ? text : "Saved";
}

addEventListener("beforeunload", (event) => {
  if (hasFailed) event.preventDefault();
});
