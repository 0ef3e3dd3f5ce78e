// The metadata filter, which confines this tab's picks, grids and lists. A condition is written as for `--where`.

import { postJson } from "./api.js";
import { createButton, createElement, createSelect, findElement, setChildren } from "./dom.js";
import { job } from "./job_state.js";
import { clearError, showError } from "./notifications.js";
import { openRoute, parseRoute } from "./routes.js";

const FILTERED_VIEWS = ["label", "confirm", "browse", "find"];

let conditions = null;

export const getConditions = () => conditions ?? job.where;

/** Replaces the filter unless the server refuses it, and opens `route`. */
export async function applyConditions(newConditions, route = parseRoute()) {
  try {
    await postJson("filter/check", { where: newConditions });
  } catch (error) {
    return showError("filter", error.message, { canDismiss: true });
  }
  clearError("filter");
  conditions = newConditions;
  openRoute(...route);
}

/** Browse always has the bar. The other views that it confines have it while there is a condition. */
export function renderFilterBar(viewName) {
  const bar = findElement("#where");
  const hasConditions = FILTERED_VIEWS.includes(viewName) && getConditions().length > 0;
  bar.hidden = !hasConditions && !(viewName === "browse" && job.metadata_keys.length);
  if (bar.hidden) return;
  const removeButtons = getConditions().map((condition) =>
    createButton(
      `${condition} ✕`,
      () => applyConditions(getConditions().filter((other) => other !== condition)),
      null,
      { class: "chip", "aria-label": `Remove the filter ${condition}` },
    ),
  );
  setChildren(bar, createElement("b", {}, hasConditions ? "Only" : "Filter"), removeButtons, createForm());
}

function createForm() {
  const suggestions = createElement("datalist", { id: "operands" });
  const loadSuggestions = async (key) => {
    const operands = await postJson("filter/operands", { key }).catch(() => []);
    if (key !== keySelect.value) return;
    setChildren(
      suggestions,
      operands.map((value) => createElement("option", { value })),
    );
  };
  const keys = job.metadata_keys;
  const keyOptions = keys.map((key) => [key, key]);
  const keySelect = createSelect("Metadata key", keyOptions, keys[0], () => input.focus());
  const input = createElement("input", {
    list: "operands",
    placeholder: "value, or a,b or low..high or >5",
    "aria-label": "Metadata value",
    autocomplete: "off",
    onfocus: () => loadSuggestions(keySelect.value),
  });
  const handleSubmit = (event) => {
    event.preventDefault();
    const operand = input.value.trim();
    const condition = `${keySelect.value}${/^[<>=]/.test(operand) ? "" : "="}${operand}`;
    if (operand) applyConditions([...new Set([...getConditions(), condition])]);
  };
  const button = createElement("button", { type: "submit" }, "Apply");
  return createElement("form", { onsubmit: handleSubmit }, keySelect, input, suggestions, button);
}
