// The Audit view: randomly drawn items, answered without a prediction in view, and the resulting bounds.

import { postJson } from "./api.js";
import { confirmAction } from "./dialogs.js";
import {
  createButton,
  createDocumentView,
  createElement,
  createPanel,
  createSelect,
  createTable,
  createToolbar,
  setChildren,
} from "./dom.js";
import { formatCount, formatLowerBound } from "./format.js";
import { job } from "./job_state.js";
import { LabelQueue } from "./label_queue.js";
import { readStored, writeStored } from "./local_storage.js";
import { showError } from "./notifications.js";
import { fetchWithState } from "./outbox.js";
import { openRoute } from "./routes.js";
import { SlicePanel } from "./slice_panel.js";

const TARGETS = [0.9, 0.95, 0.98, 0.99, 0.995];
const DEFAULT_TARGET = 0.98;

const getTarget = () => readStored("target") ?? DEFAULT_TARGET;

export function createAuditView(section) {
  if (!job.has_audit) return createIntroduction();
  return section === "bounds" ? createBoundsView() : createDrawQueue();
}

function createTargetSelect(onChange) {
  const options = TARGETS.map((share) => [share, `Prove ${100 * share}%`]);
  return createSelect("Target", options, getTarget(), (share) => {
    writeStored("target", Number(share));
    onChange?.();
  });
}

async function startAudit(button, { restart }) {
  button.disabled = true;
  try {
    await fetchWithState("audit/start", { restart });
    openRoute("audit");
  } catch (error) {
    button.disabled = false;
    showError("fetching", `The audit cannot begin: ${error.message}`, { canDismiss: true });
  }
}

function createIntroduction() {
  const paragraphs = [
    "An audit freezes today’s results and has you label images drawn at random, without seeing the model’s guess.",
    "You can then say “at least 98% of these are right, with 95% confidence”, whenever you choose to stop.",
    "It takes fewest answers once the estimate is a point or so above what you want to prove.",
  ];
  const startButton = createButton(
    "Begin the audit",
    () => startAudit(startButton, { restart: false }),
    null,
    {
      class: "primary",
    },
  );
  const panel = createPanel(
    "Prove how much is right",
    paragraphs.map((text) => createElement("p", {}, text)),
    createElement("div", { class: "choices" }, createTargetSelect(), startButton),
  );
  return { element: createDocumentView("Audit", createElement("div", {}, panel)) };
}

function describeRemainingWork({ answers_needed, labels_first, obstacle }) {
  if (obstacle) return createElement("span", { class: "obstacle" }, obstacle);
  if (answers_needed === 0) return createElement("span", { class: "met" }, "The target is met.");
  const text = `About ${formatCount(answers_needed)} more answers to go.`;
  return labels_first
    ? `${text} It should be cheaper to label about ${formatCount(labels_first)} more picks and start again.`
    : text;
}

function createDrawQueue() {
  const statusLine = createElement("p", { role: "status" }, createElement("b", {}, "\u00a0"));
  let [isLoading, isOutdated, loadedRevision] = [false, false, null];
  const loadStatus = async () => {
    isOutdated = isLoading;
    if (isLoading) return;
    isLoading = true;
    const response = await fetchWithState("audit/status", { target: getTarget() }).catch(() => null);
    [isLoading, loadedRevision] = [false, response?.state.revision];
    if (response) renderStatus(statusLine, response.status);
    if (isOutdated) loadStatus();
  };
  const boundsLink = createElement("a", { class: "button", href: "#audit/bounds" }, "Bounds and statement");
  loadStatus();
  return new LabelQueue("Audit", {
    capacity: 4, // a draw that is given up unanswered counts against the bounds
    isAudit: true,
    togglesTags: job.multi_label,
    header: createElement(
      "div",
      { class: "panel bounds" },
      createToolbar(statusLine, createTargetSelect(loadStatus), boundsLink),
    ),
    fetchCards: async (request) => (await postJson("audit/draws", request)).cards,
    onAnswer: loadStatus,
    handleJobChange() {
      if (!isLoading && loadedRevision < job.revision) loadStatus();
    },
    describeEmptyQueue: () => "No draw is left to answer here.",
  });
}

function renderStatus(statusLine, status) {
  const answerCount = formatCount(status.drawn - status.unanswered);
  const summary = ` after ${answerCount} answers, ${formatCount(status.wrong)} of them corrections. `;
  setChildren(
    statusLine,
    createElement("b", {}, `At least ${formatLowerBound(status.low)} right`),
    createElement("span", { class: "muted" }, summary),
    describeRemainingWork(status),
  );
}

function createBoundsView() {
  const body = createElement("div");
  fetchWithState("audit/bounds", { target: getTarget() }).then(
    ({ status, state }) => setChildren(body, createBoundsPanels(status, state.estimate)),
    (error) => showError("fetching", error.message),
  );
  return { element: createDocumentView("Audit", body) };
}

function createBoundsPanels(status, estimate) {
  const restartButton = createButton("Start again", async () => {
    const warning = "This freezes today’s results instead. Every later statement lists this audit too.";
    if (await confirmAction("Start a new audit?", createElement("p", {}, warning), "Start again"))
      startAudit(restartButton, { restart: true });
  });
  const resumeLink = createElement("a", { class: "button primary", href: "#audit" }, "Go on answering");
  const rows = Object.entries(status.classes).map(([name, { precision, recall, count }]) => [
    name,
    formatLowerBound(precision.low),
    formatLowerBound(recall.low),
    `${formatCount(count.low)} to ${formatCount(count.high)}`,
  ]);
  const slices = new SlicePanel();
  slices.load();
  return [
    createPanel(
      `At least ${formatLowerBound(status.low)} right`,
      createElement("p", {}, estimate && `The best estimate is ${estimate}. `, describeRemainingWork(status)),
      createElement("div", { class: "choices" }, resumeLink, restartButton),
    ),
    createPanel(
      "By class",
      createTable(["Class", "Precision, at least", "Recall, at least", "Images"], rows),
    ),
    slices.element,
    createPanel(
      "Statement",
      status.statement.split("\n\n").map((text) => createElement("p", {}, text)),
    ),
  ];
}
