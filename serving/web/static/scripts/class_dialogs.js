// The dialogs that list, rename, merge and remove a class.

import { confirmClassName, normalizeLabel } from "./class_names.js";
import { confirmAction, promptText } from "./dialogs.js";
import { createElement, createSelect } from "./dom.js";
import { formatCount } from "./format.js";
import { runInput } from "./input_queue.js";
import { findClass, job } from "./job_state.js";
import { openRoute } from "./routes.js";
import { removeClass, renameClass, setClasses } from "./steps.js";

function describeLabels(className) {
  const count = findClass(className)?.count ?? 0;
  return `${formatCount(count)} ${count === 1 ? "label" : "labels"}`;
}

/** Edits the declared classes, with `pastedText` appended. */
export async function showClassListDialog(pastedText = "") {
  const lines = job.classes
    .filter(({ description }) => description !== null)
    .map(({ name, description }) => (description ? `${name}: ${description}` : name));
  const input = createElement("textarea", {
    rows: 10,
    "aria-label": "Classes, one to a line",
    spellcheck: "false",
  });
  const pastedLines = pastedText.trim().includes("\n") ? pastedText : pastedText.replaceAll(/, */g, "\n");
  input.value = [...lines, pastedLines].join("\n").trim();
  const hint = "One class to a line. After a colon, you may describe it in English. No label is removed.";
  const body = [createElement("p", { class: "muted" }, hint), input];
  if (await confirmAction("The list of classes", body, "Save")) runInput(() => setClasses(input.value));
}

export async function showRenameDialog(oldName) {
  const title = `Rename “${oldName}”, or name a class to merge it into`;
  const text = normalizeLabel(await promptText(title, oldName, "Rename"));
  const newName = text && text !== oldName && (await confirmClassName(text, oldName))?.name;
  if (!newName) return;
  if (findClass(newName)) {
    const body = createElement("p", {}, `This moves ${describeLabels(oldName)}. Undo takes it back.`);
    if (!(await confirmAction(`Merge “${oldName}” into “${newName}”?`, body, "Merge"))) return;
  }
  runInput(() => {
    renameClass(oldName, newName);
    openRoute("browse", "class", newName);
  });
}

export async function showRemoveDialog(className) {
  const otherNames = job.classes.map(({ name }) => name).filter((name) => name !== className);
  const rejectionSelect = createSelect(
    "What is known of these images",
    [["", "They may be any class"], ...otherNames.map((name) => [name, `They are not “${name}”`])],
    "",
  );
  const text = `This removes ${describeLabels(className)}. The images stay in the job. Undo takes it back.`;
  const body = [createElement("p", {}, text), otherNames.length > 0 && !job.multi_label && rejectionSelect];
  if (!(await confirmAction(`Remove the class “${className}”?`, body, "Remove"))) return;
  runInput(() => {
    removeClass(className, rejectionSelect.value);
    openRoute("browse");
  });
}
