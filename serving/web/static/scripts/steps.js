// The steps that an annotator can take. Each is one write, and updates the job state optimistically.

import { findClass, job, updateClassCounts, updateJob } from "./job_state.js";
import { sendStep } from "./outbox.js";

const getSeenRevision = (cards) => Math.min(...cards.map((card) => card.seenRevision ?? job.revision));

/**
 * Labels `cards` with the class `name`, or removes their labels if `name` is empty. `isNewClass` means that
 * the annotator typed a name that was not listed. Otherwise the server resolves a renamed class's old name.
 * `scope` is "group" or "item". In a multi-label job, a name adds that tag.
 */
export function setLabels(cards, choice, options = {}) {
  const { name, isNewClass = false } = choice;
  if (job.multi_label && name) return setTags(cards, () => ({ present: [name] }), { ...options, isNewClass });
  const labels = Object.fromEntries(cards.map((card) => [card.id, name]));
  const result = sendAnswers("set_labels", labels, cards, { ...options, isNewClass });
  for (const card of cards) updateCard(card, name ? [name] : [], Boolean(name), options);
  updateJob();
  return result;
}

/** `decide(card)` returns any of `present`, `absent`, and `is_complete`, which makes every other tag absent. */
export function setTags(cards, decide, options = {}) {
  const labels = Object.fromEntries(cards.map((card) => [card.id, decide(card)]));
  const result = sendAnswers("set_tags", labels, cards, options);
  for (const card of cards) {
    const { present = [], absent = [], is_complete } = labels[card.id];
    const keptTags = is_complete ? [] : (card.tags ?? []).filter((tag) => !absent.includes(tag));
    updateCard(
      card,
      [...new Set([...keptTags, ...present])].sort(),
      is_complete || card.is_complete,
      options,
    );
  }
  updateJob();
  return result;
}

/** Copies the fields of a card that an answer changes. */
export function copyAnswer({ label, method, tags, is_complete }, target) {
  Object.assign(target, { label, method, tags, is_complete });
}

const sendAnswers = (type, labels, cards, { isBulk = false, isNewClass = false, scope = "group" }) =>
  sendStep({
    type,
    labels,
    is_bulk: isBulk,
    is_new_class: isNewClass,
    seen_revision: getSeenRevision(cards),
    scope,
  });

function updateCard(card, tags, isComplete, { isBulk }) {
  updateClassCounts(card.id, card.tags ?? [], tags);
  job.labelled_count += Boolean(isComplete) - Boolean(card.is_complete);
  copyAnswer(
    { label: tags.join(";"), method: isBulk ? "bulk" : "picked", tags, is_complete: isComplete },
    card,
  );
}

export function rejectLabel(card, className) {
  if (job.multi_label) return setTags([card], () => ({ absent: [className] }));
  return sendStep({
    type: "reject_labels",
    labels: { [card.id]: className },
    seen_revision: getSeenRevision([card]),
  });
}

export const skipItem = (card) => sendStep({ type: "skip_items", item_ids: [card.id] });

/** Declares the classes in `text`, which has one to a line. */
export const setClasses = (text) => sendStep({ type: "set_classes", text });

/** Merges the two classes if `newName` exists. */
export function renameClass(oldName, newName) {
  sendStep({ type: "rename_class", old_name: oldName, new_name: newName });
  const [source, destination] = [findClass(oldName), findClass(newName)];
  if (source && destination) destination.count += source.count;
  else if (source) source.name = newName;
  updateJob({
    classes: job.classes.filter((entry) => entry.name !== oldName),
    renamed_classes: { ...job.renamed_classes, [oldName]: newName },
  });
}

/** If `rejectedClass` is not empty, the items that lose their label get a rejection of it. */
export function removeClass(name, rejectedClass) {
  sendStep({ type: "remove_class", name, rejected_class: rejectedClass });
  updateJob({
    classes: job.classes.filter((entry) => entry.name !== name),
    labelled_count: job.labelled_count - ((!job.multi_label && findClass(name)?.count) || 0),
  });
}
