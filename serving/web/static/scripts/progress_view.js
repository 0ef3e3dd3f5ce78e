// The Progress view: the job's metrics, and the recommended next action.

import { createChart } from "./chart.js";
import {
  createDocumentView,
  createElement,
  createMeter,
  createPanel,
  createTable,
  createToolbar,
  setChildren,
} from "./dom.js";
import { formatCount, formatLowerBound, formatPercent } from "./format.js";
import { job } from "./job_state.js";
import { clearError, showError } from "./notifications.js";
import { fetchWithState } from "./outbox.js";
import { formatRoute } from "./routes.js";
import { SlicePanel } from "./slice_panel.js";

const MAX_CLASS_ROWS = 12;
const MIN_CHART_WIDTH = 280; // in pixels, as is the next
const PANEL_PADDING = 38;

export function createProgressView() {
  const metrics = createElement("dl", { class: "figures" });
  const body = createElement("div", {}, metrics);
  const slices = new SlicePanel();
  let [loadedVersion, audit] = [null, null];
  const loadProgress = async () => {
    loadedVersion = job.prediction_version;
    try {
      const progress = await fetchWithState("progress");
      clearError("fetching");
      audit = progress.audit;
      renderMetrics(metrics, audit);
      setChildren(
        body,
        createAdvicePanel(progress.advice),
        metrics,
        progress.adapt_command && createAdaptationPanel(progress.adapt_command),
        createChartPanel(progress, body.clientWidth),
        createClassPanel(progress.classes),
        slices.element,
      );
      slices.load();
    } catch (error) {
      loadedVersion = null;
      showError("fetching", error.message);
    }
  };
  renderMetrics(metrics, audit);
  loadProgress();
  return {
    element: createDocumentView("Progress", body),
    handleJobChange: () => renderMetrics(metrics, audit),
    poll() {
      if (loadedVersion !== job.prediction_version && !body.contains(document.activeElement)) loadProgress();
    },
  };
}

function createAdvicePanel({ text, view }) {
  const toolbar = createToolbar(
    createElement("p", {}, createElement("b", {}, "Next: "), text),
    createElement("a", { class: "button primary", href: `#${view}` }, "Go"),
  );
  return createElement("section", { class: "panel advice" }, toolbar);
}

function createAdaptationPanel(command) {
  const text = [
    "Adapting the model to these classes may save labels. It takes some minutes, and says if it helps.",
    "Stop this page, install fewpick's train extra, and run:",
  ].join(" ");
  return createPanel("A better model", createElement("p", {}, text), createElement("code", {}, command));
}

function renderMetrics(list, audit) {
  const entries = [
    ["Images", formatCount(job.item_count)],
    ["Labelled", formatCount(job.labelled_count)],
    [job.multi_label ? "Tags" : "Classes", formatCount(job.classes.length)],
    ["Estimated right", job.estimate ?? "–"],
    ["Proved right", audit ? `≥ ${formatLowerBound(audit.low)}` : "–"],
  ];
  if (list.textContent === entries.flat().join("")) return; // which preserves a text selection
  setChildren(
    list,
    entries.map(([name, value]) =>
      createElement("div", {}, createElement("dt", {}, name), createElement("dd", {}, value)),
    ),
  );
}

function createChartPanel({ estimates, audit }, width) {
  const note = audit?.drawn ? "The estimate above is the audit’s." : "Only an audit proves it.";
  return createPanel(
    "The model’s estimate so far",
    createElement(
      "p",
      { class: "muted" },
      `The share of all ${job.multi_label ? "decisions about tags" : "images"} that the model expects to be right. ${note}`,
    ),
    estimates.length > 1
      ? createChart(estimates, Math.max(MIN_CHART_WIDTH, width - PANEL_PADDING))
      : createElement("p", {}, "The plot starts after a few more labels."),
  );
}

function createClassPanel(classes) {
  const createLink = (name) => createElement("a", { href: formatRoute("browse", "class", name) }, name);
  const rows = classes
    .filter((entry) => entry.accuracy !== null)
    .sort((first, second) => first.accuracy - second.accuracy)
    .slice(0, MAX_CLASS_ROWS)
    .map((entry) => [
      createLink(entry.name),
      [createMeter(entry.accuracy), formatPercent(entry.accuracy)],
      formatCount(entry.labelled_count),
      formatCount(entry.predicted_count),
      entry.confused_with.flatMap((name, index) => [index > 0 && ", ", createLink(name)]),
    ]);
  const header = ["Class", "Likely right", "Labelled", "Predicted", "Confused with"];
  if (job.multi_label) for (const cells of [header, ...rows]) cells.pop();
  return rows.length > 0 && createPanel("The weakest classes", createTable(header, rows));
}
