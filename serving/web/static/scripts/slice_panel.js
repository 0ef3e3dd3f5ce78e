// The table of progress and accuracy for each value of a metadata key, the least accurate first.

import { postJson } from "./api.js";
import { createElement, createMeter, createSelect, createTable, createToolbar, setChildren } from "./dom.js";
import { applyConditions } from "./filter_bar.js";
import { formatCount, formatLowerBound, formatPercent } from "./format.js";
import { readStored, writeStored } from "./local_storage.js";
import { showError } from "./notifications.js";

/** The panel stays hidden if no key divides the job into a few parts. */
export class SlicePanel {
  element = createElement("section", { class: "panel", "aria-label": "By metadata", hidden: true });

  async load() {
    try {
      this.#render(await postJson("slices", { key: readStored("slice key") ?? "" }));
    } catch (error) {
      showError("fetching", error.message);
    }
  }

  #render({ key, keys, rows, conditions }) {
    this.element.hidden = !key;
    const keyOptions = keys.map((name) => [name, name]);
    const keySelect = createSelect("Metadata key", keyOptions, key, (name) => {
      writeStored("slice key", name);
      this.load();
    });
    const isAudited = rows.some((row) => row.audit_low !== null);
    const header = [key, "Likely right", "Images", "Labelled"];
    if (isAudited) header.push("Proved right", "Wrong draws");
    const cells = rows.map((row, index) => createCells(row, conditions[index]).slice(0, header.length));
    setChildren(
      this.element,
      createToolbar(createElement("h2", {}, `By ${key}`), keySelect),
      createTable(header, cells),
    );
  }
}

function createCells(row, condition) {
  const openItems = (event) => {
    event.preventDefault();
    applyConditions([condition], ["browse", "all"]);
  };
  return [
    createElement("a", { href: "#browse/all", onclick: openItems }, row.value || "(none)"),
    row.accuracy === null ? "–" : [createMeter(row.accuracy), formatPercent(row.accuracy)],
    formatCount(row.item_count),
    formatCount(row.labelled_count),
    `≥ ${formatLowerBound(row.audit_low ?? 0)}`,
    `${formatCount(row.wrong_count)} of ${formatCount(row.drawn_count)}`,
  ];
}
