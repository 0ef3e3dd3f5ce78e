// Formatting of numbers and metadata for display.

export const formatCount = (number) => Math.round(number).toLocaleString("en");

/** Returns the group's size and the metadata of `card`, as they follow its id. */
export function formatDetails({ group_size = 0, metadata = {} }) {
  const parts = Object.entries(metadata).map(([key, text]) => `${key}: ${text}`);
  if (group_size > 1) parts.unshift(`a group of ${formatCount(group_size)}`);
  return parts.map((part) => ` · ${part}`).join("");
}

export const formatPercent = (share, digits = 0) => `${(100 * share).toFixed(digits)}%`;

/** Caps `confidence` at 99%, because a prediction is never certain. */
export const formatConfidence = (confidence) => formatPercent(Math.min(confidence, 0.99));

/** Rounds down, so that the displayed bound still holds. */
export const formatLowerBound = (share) => formatPercent(Math.floor(1000 * share + 1e-9) / 1000, 1);
