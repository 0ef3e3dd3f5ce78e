// The Label view: the items left out of Confirm grids, and then the most informative picks.

import { postJson } from "./api.js";
import { createButton, createElement } from "./dom.js";
import { includeItem, listExcludedIds } from "./excluded_items.js";
import { getConditions } from "./filter_bar.js";
import { findSimilarItems } from "./find_view.js";
import { job } from "./job_state.js";
import { LabelQueue } from "./label_queue.js";
import { acquireLeases, releaseLeases } from "./leases.js";

export function createLabelView() {
  const excludedIds = listExcludedIds();
  const queue = new LabelQueue("Label", {
    capacity: 10,
    togglesTags: job.multi_label,
    async fetchCards(request) {
      while (excludedIds.length) {
        const cards = await leaseExcludedItems(excludedIds.slice(0, request.count));
        excludedIds.splice(0, request.count);
        if (cards.length) return cards;
      }
      return (await postJson("picks", { ...request, where: getConditions() })).cards;
    },
    buttons: [createButton("More like this", () => findSimilarItems(queue.currentCard), "*")],
    handleKey({ key }) {
      if (key === "*") findSimilarItems(queue.currentCard);
      return key === "*";
    },
    describeEmptyQueue,
  });
  return queue;
}

/** Returns cards for those of `itemIds` that are open and free. Answered items stop being excluded. */
async function leaseExcludedItems(itemIds) {
  const { conflict_ids, closed_ids, skipped_ids } = await acquireLeases(itemIds);
  const answeredIds = [...closed_ids, ...skipped_ids];
  answeredIds.forEach(includeItem);
  releaseLeases(skipped_ids);
  const item_ids = itemIds.filter((id) => !answeredIds.includes(id) && !conflict_ids.includes(id));
  return (await postJson("details", { item_ids })).cards;
}

function describeEmptyQueue() {
  if (job.embedded_count < job.source_count) return "Waiting for more images to be read…";
  if (getConditions().length) return "Nothing that matches the filter is free to label.";
  const isComplete = job.labelled_count + job.skipped_count >= job.item_count;
  return [
    createElement(
      "h2",
      {},
      isComplete ? "Every image is labelled or skipped" : "Nothing is free to label now",
    ),
    !isComplete && createElement("p", {}, "The rest are open in another tab, or with someone else."),
    createElement("a", { class: "button primary", href: "#export" }, "Take the result"),
  ];
}
