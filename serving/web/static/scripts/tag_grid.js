// The Confirm view's grid in a multi-label job, in which each tile says yes or no to one tag.

import { TileGrid } from "./tile_grid.js";

const TAG_THRESHOLD = 0.5;

/** Until it is toggled, a tile follows the model's probability. */
export const isTicked = ({ card, isTicked }) => isTicked ?? (card.confidence ?? 0) >= TAG_THRESHOLD;

export class TagGrid extends TileGrid {
  toggleTile(tile) {
    tile.isTicked = !isTicked(tile);
    this.renderTile(tile);
  }

  tickAll(value) {
    for (const tile of this.tiles) {
      tile.isTicked = value;
      this.renderTile(tile);
    }
  }

  describeTile(tile) {
    if (tile.isLost) return { badge: "unavailable", className: "left-out" };
    return isTicked(tile) ? { badge: "✓ yes", className: "ticked" } : { badge: "no", className: "" };
  }
}
