// This tab's leases, which keep the items that it displays or has queued from every other tab.

import { postJson } from "./api.js";
import { job } from "./job_state.js";
import { TAB_ID, watchSteps } from "./outbox.js";

const RENEWAL_INTERVAL_MS = 20_000; // the server's leases last 90 seconds

let activeView = null;
let lastRenewal = { time: 0, processId: null };

const listLeasedIds = () => activeView?.listLeasedIds?.() ?? [];

/** A `view` that holds leases has `listLeasedIds()` and `dropItems(itemIds)`. */
export function setLeaseOwner(view) {
  activeView = view;
}

/** Resolves to a `LeaseResult`. */
export const acquireLeases = (itemIds) => postJson("leases/renew", { holder: TAB_ID, item_ids: itemIds });

/** A failure is ignored, since the leases then expire. */
export async function releaseLeases(itemIds) {
  if (!itemIds.length) return;
  await postJson("leases/release", { holder: TAB_ID, item_ids: itemIds }, { keepalive: true }).catch(
    () => {},
  );
}

/** Releases those of `itemIds` that the active view does not hold. */
export async function releaseUnusedLeases(itemIds) {
  const leasedIds = new Set(listLeasedIds());
  const unusedIds = itemIds.filter((itemId) => !leasedIds.has(itemId));
  if (!unusedIds.length) return;
  await releaseLeases(unusedIds);
  lastRenewal.time = 0; // a concurrent request of the view may have leased the same items
}

/** Renews the view's leases periodically and after a restart, and drops the items that it has lost. */
export async function renewLeasesIfDue() {
  const [view, itemIds, includesAllSteps] = [activeView, listLeasedIds(), watchSteps()];
  const renewal = { time: Date.now(), processId: job.process_id };
  if (renewal.processId === lastRenewal.processId && renewal.time < lastRenewal.time + RENEWAL_INTERVAL_MS)
    return;
  if (itemIds.length) {
    const { conflict_ids, closed_ids } = await acquireLeases(itemIds);
    // An undo may have reopened a closed item since.
    const lostIds = includesAllSteps() ? [...conflict_ids, ...closed_ids] : conflict_ids;
    if (lostIds.length && view === activeView) view.dropItems(lostIds);
    releaseUnusedLeases(itemIds);
  }
  lastRenewal = renewal;
}

addEventListener("pagehide", () => {
  releaseLeases(listLeasedIds());
  lastRenewal.time = 0; // the back-forward cache may restore this page
});
