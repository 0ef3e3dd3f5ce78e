// Undo. The server revokes this browser's latest step, and the view then displays that step's items.

import { runInput } from "./input_queue.js";
import { releaseUnusedLeases } from "./leases.js";
import { showToast } from "./notifications.js";
import { countSavedSteps, getStepCount, listOtherRecentTabs, sendStep } from "./outbox.js";

export function undoLastStep(view) {
  runInput(async () => {
    const result = await revokeStep(view);
    if (!result) return;
    const { description } = result.undo;
    const note = result.conflict_ids.length ? ". Someone else has it open" : "";
    showToast(description ? `Undone: ${description}${note}` : "Nothing to undo");
  });
}

/** Returns a function that revokes, without a toast, every step that is created after this call. */
export function createSavepoint(view) {
  let initialCount;
  runInput(() => {
    initialCount = getStepCount();
  });
  return () =>
    runInput(async () => {
      for (let count = await countSavedSteps(initialCount); count > 0; count--) await revokeStep(view);
    });
}

async function revokeStep(view) {
  const result = await sendStep({ type: "undo", previous_holders: listOtherRecentTabs() });
  if (!result?.undo.description) return result;
  const conflictIds = view.listLeasedIds ? result.conflict_ids : [];
  const cards = result.undo.cards.filter((card) => !conflictIds.includes(card.id));
  if (view.element.isConnected) view.restoreItems({ ...result.undo, cards });
  releaseUnusedLeases(cards.filter((card) => !card.is_verified).map((card) => card.id));
  return result;
}
