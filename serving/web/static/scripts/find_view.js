// The Find view: a search for more items of one class.

import { postJson } from "./api.js";
import { confirmClassName, normalizeLabel } from "./class_names.js";
import { createThumbnail } from "./class_picker.js";
import { promptText } from "./dialogs.js";
import {
  createButton,
  createDocumentView,
  createElement,
  createPanel,
  createToolbar,
  setChildren,
} from "./dom.js";
import { getConditions } from "./filter_bar.js";
import { formatCount } from "./format.js";
import { runInput } from "./input_queue.js";
import { findClass, job, resolveClassName } from "./job_state.js";
import { LabelQueue } from "./label_queue.js";
import { formatRoute, openRoute, replaceRoute } from "./routes.js";
import { createPhraseForm } from "./search_form.js";
import { setLabels } from "./steps.js";

/** Opens a search for the class of `card`. A search needs a label, so a card without exactly one is named first. */
export async function findSimilarItems(card) {
  if (!card) return;
  let choice;
  if (card.tags?.length !== 1) {
    const text = normalizeLabel(await promptText("What does this picture show?", "", "Find more"));
    choice = text && (await confirmClassName(text));
    if (!choice) return;
  }
  runInput(() => {
    if (choice) setLabels([card], choice);
    location.hash = formatRoute("find", choice?.name ?? card.tags[0]);
  });
}

export function createFindView(requestedName) {
  const phrase = resolveClassName(requestedName) ? "" : normalizeLabel(requestedName ?? "");
  let className = resolveClassName(requestedName) ?? phrase; // the first "Yes" makes a phrase a class
  if (!className) return createClassChooser();
  const title = createElement("h2");
  const summary = createElement("p", { class: "muted", role: "status" });
  let estimate = null; // the class's estimated size, as of the last fetch
  const getFoundCount = () => findClass(className)?.count ?? 0;
  const renderHeader = () => {
    const remainingCount = estimate && Math.max(0, estimate.total - getFoundCount());
    setChildren(title, `More “${className}”`);
    setChildren(
      summary,
      `${formatCount(getFoundCount())} found`,
      estimate && `, about ${formatCount(remainingCount)} left`,
      estimate?.isPartial && " in the images read so far",
    );
  };
  const acceptCurrent = () => queue.captureTarget()({ name: className, isNewClass: !findClass(className) });
  const rejectCurrent = () => queue.rejectCurrent(className);
  const queue = new LabelQueue("Find", {
    capacity: 8,
    header: createToolbar(title, summary),
    buttons: [
      createButton("No", rejectCurrent, "←", { title: "It stays open for its real class" }),
      createButton("Yes", acceptCurrent, "→", { class: "primary" }),
    ],
    handleKey({ key, repeat }) {
      const answer = { ArrowRight: acceptCurrent, ArrowLeft: rejectCurrent }[key];
      if (!repeat) answer?.();
      return Boolean(answer);
    },
    handleJobChange() {
      const currentName = resolveClassName(className) ?? phrase;
      if (!currentName) return openRoute("find");
      if (currentName !== className) replaceRoute("find", currentName);
      className = currentName;
      renderHeader();
    },
    async fetchCards(request) {
      const foundCount = getFoundCount();
      const response = await postJson("picks", { ...request, find_class: className, where: getConditions() });
      estimate = response.remaining_count !== null && {
        total: foundCount + response.remaining_count,
        isPartial: !response.is_current,
      };
      renderHeader();
      return response.cards;
    },
    describeEmptyQueue: () => "No unlabelled image is left to look at.",
  });
  renderHeader();
  return queue;
}

function createClassChooser() {
  const createLink = ({ name, example_id }) =>
    createElement(
      "a",
      { class: "button", href: formatRoute("find", name) },
      createThumbnail(example_id),
      name,
    );
  const hint = job.classes.length
    ? "Choose a class, describe a new one, or press “More like this” beside any picture."
    : "Describe what to find, or label one example first.";
  const panel = createPanel(
    "Find more of one class",
    createElement("p", { class: "muted" }, hint),
    createPhraseForm("Describe what to find", "", "Find", (text) => openRoute("find", text)),
    createElement("div", { class: "choices" }, job.classes.map(createLink)),
  );
  return { element: createDocumentView("Find", createElement("div", {}, panel)) };
}
