// The entry point: it opens the view that the URL names, polls the job's state, and renders the header.
//
// A view has an `element`. It may have `poll()`, `handleJobChange()` and `close()`, and the methods that
// leases.js names. A view that takes labels also has `captureTarget()`, which returns a function that applies
// a class choice to the current image, `handleKey(event)`, and `restoreItems(undoResult)`.

import { postJson } from "./api.js";
import { createAuditView } from "./audit_view.js";
import { BrowseView } from "./browse_view.js";
import { showClassListDialog } from "./class_dialogs.js";
import { normalizeLabel } from "./class_names.js";
import { setCheckedClasses, setTargetProvider, stopTyping } from "./class_picker.js";
import { ConfirmView } from "./confirm_view.js";
import { promptText } from "./dialogs.js";
import { resetDigitPrefix } from "./digit_keys.js";
import { findElement, ignoreRepeatedClicks, setChildren } from "./dom.js";
import { createExportView } from "./export_view.js";
import { renderFilterBar } from "./filter_bar.js";
import { createFindView } from "./find_view.js";
import { formatCount } from "./format.js";
import { addJobListener, getAnnotator, job } from "./job_state.js";
import { listenToKeyboard, showShortcuts } from "./keyboard.js";
import { createLabelView } from "./label_view.js";
import { releaseLeases, renewLeasesIfDue, setLeaseOwner } from "./leases.js";
import { writeStored } from "./local_storage.js";
import { clearError, showError } from "./notifications.js";
import { applyServerState, flushOutbox, watchSteps } from "./outbox.js";
import { createProgressView } from "./progress_view.js";
import { parseRoute } from "./routes.js";

const POLL_INTERVAL_MS = 1000;

const VIEW_FACTORIES = {
  label: createLabelView,
  confirm: (className) => new ConfirmView(className),
  browse: (kind, className) => new BrowseView(kind, className),
  find: createFindView,
  progress: createProgressView,
  audit: createAuditView,
  export: createExportView,
};

let currentView = null;
let navigation = Promise.resolve();

function setCurrentView(view) {
  currentView = view;
  setLeaseOwner(view);
}

async function openView() {
  const leasedIds = currentView?.listLeasedIds?.() ?? [];
  currentView?.close?.();
  setCurrentView(null);
  resetDigitPrefix();
  stopTyping();
  setCheckedClasses([]);
  await releaseLeases(leasedIds);
  clearError("fetching");
  const [requestedName, ...viewArguments] = parseRoute();
  const name = Object.hasOwn(VIEW_FACTORIES, requestedName) ? requestedName : "label";
  renderFilterBar(name);
  setCurrentView(VIEW_FACTORIES[name](...viewArguments));
  findElement("aside").hidden = !currentView.captureTarget;
  setChildren(findElement("main"), currentView.element);
  for (const link of document.querySelectorAll("nav a"))
    link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  currentView.element.focus();
}

function queueNavigation() {
  navigation = navigation.then(openView);
}

function renderHeader() {
  document.title = `${job.title} – fewpick`;
  setChildren(findElement("#title"), job.title);
  setChildren(findElement("#annotator"), getAnnotator() || "Your name");
  setChildren(
    findElement("#tally"),
    `${formatCount(job.labelled_count)} of ${formatCount(job.item_count)} labelled`,
    job.estimate && `, about ${job.estimate} right`,
  );
  const { embedded_count, source_count, embedding_error } = job;
  findElement("#filling").hidden = embedded_count >= source_count;
  Object.assign(findElement("#filling progress"), { max: source_count, value: embedded_count });
  setChildren(
    findElement("#filling span"),
    `Reading images while you work: ${formatCount(embedded_count)} of ${formatCount(source_count)}`,
  );
  if (embedding_error) showError("embedding", `Reading the images has stopped: ${embedding_error}`);
  else clearError("embedding");
}

async function changeAnnotator() {
  const name = normalizeLabel(
    await promptText("Your name, which is kept with your labels", getAnnotator(), "Save"),
  );
  if (name) writeStored("annotator", name);
  renderHeader();
}

/** Several pasted lines, or a line with several commas, are a list of classes and not one name. */
function handlePaste(event) {
  const text = event.clipboardData.getData("text").trim();
  if (event.target.closest("dialog, form") || !/\n|,.*,/.test(text)) return;
  event.preventDefault();
  stopTyping();
  showClassListDialog(text);
}

/** Resolves to whether the server responded. */
async function pollServer() {
  const includesAllSteps = watchSteps();
  try {
    const state = await postJson("state");
    applyServerState(state, includesAllSteps());
    await renewLeasesIfDue();
    clearError("connection");
    currentView?.poll?.();
    return true;
  } catch (error) {
    showError("connection", error.message);
    return false;
  }
}

const waitForNextPoll = () => new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));

addJobListener(renderHeader);
addJobListener(() => currentView?.handleJobChange?.());
setTargetProvider(() => currentView?.captureTarget?.());
listenToKeyboard(() => currentView);
ignoreRepeatedClicks();
findElement("#help").addEventListener("click", showShortcuts);
findElement("#annotator").addEventListener("click", changeAnnotator);
findElement("#list-classes").addEventListener("click", () => showClassListDialog());
addEventListener("paste", handlePaste);

await flushOutbox();
while (!(await pollServer())) await waitForNextPoll();
addEventListener("hashchange", queueNavigation);
queueNavigation();
for (;;) {
  await waitForNextPoll();
  await pollServer();
}
