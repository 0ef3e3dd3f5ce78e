// The Confirm view's grid. It never scrolls, so every tile that is accepted has been on screen.

import { isChoosingClass } from "./class_picker.js";
import { resetDigitPrefix } from "./digit_keys.js";
import { createElement, setChildren } from "./dom.js";
import { excludeItem, includeItem, isExcluded } from "./excluded_items.js";
import { getCardImageUrl } from "./job_state.js";

const GAP = 8; // in pixels, as are the next two
const MAX_TILE_SIDE = 260;
const NARROW_WIDTH = 500;
const NARROW_DENSITY = 1.25; // a phone fits this many times the tiles along each side

export class TileGrid {
  tiles = [];
  activeTile = null; // the tile that receives a class
  #selectedTile = null; // the tile that was last clicked or reached by an arrow key
  #columnCount = 1;
  #onChange;
  element = createElement("div", { class: "grid", role: "group", "aria-label": "Pictures" });

  /** `onChange` is called whenever a tile's state changes. */
  constructor(onChange) {
    this.#onChange = onChange;
    // On its way to the class list, the pointer crosses tiles that it is not meant to activate.
    this.element.addEventListener("pointerleave", () => this.#activateTile(this.#selectedTile));
  }

  /** Returns how many tiles with sides of `side` pixels fit. */
  getCapacity(side) {
    const { clientWidth, clientHeight } = this.element;
    const density = clientWidth < NARROW_WIDTH ? NARROW_DENSITY : 1;
    const countTiles = (length) => Math.max(1, Math.floor((density * length + GAP) / (side + GAP)));
    return countTiles(clientWidth) * countTiles(clientHeight);
  }

  setCards(cards) {
    [this.tiles, this.activeTile, this.#selectedTile] = [[], null, null];
    if (this.element.contains(document.activeElement)) this.element.closest(".view").focus();
    setChildren(this.element);
    this.appendCards(cards);
  }

  appendCards(cards) {
    const tiles = cards.map((card) => this.#createTile(card));
    this.tiles.push(...tiles);
    this.element.append(...tiles.map((tile) => tile.element));
    for (const tile of tiles) this.renderTile(tile);
    this.updateLayout();
  }

  findTile(itemId) {
    return this.tiles.find(({ card }) => card.id === itemId);
  }

  /** Chooses the column count that gives the largest tiles. */
  updateLayout() {
    const [width, height] = [this.element.clientWidth + GAP, this.element.clientHeight + GAP];
    const getSide = (columnCount) =>
      Math.min(width / columnCount, height / Math.ceil(this.tiles.length / columnCount), MAX_TILE_SIDE) - GAP;
    const candidates = Array.from({ length: Math.max(1, this.tiles.length) }, (_, index) => index + 1);
    this.#columnCount = candidates.reduce((best, count) => (getSide(count) >= getSide(best) ? count : best));
    const side = `${Math.floor(getSide(this.#columnCount))}px`;
    Object.assign(this.element.style, {
      gridTemplateColumns: `repeat(${this.#columnCount}, ${side})`,
      gridAutoRows: side,
    });
  }

  /** Returns whether `key` moves between tiles or toggles one. */
  handleKey({ key }) {
    const columnCount = this.#columnCount;
    const offset = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columnCount, ArrowDown: columnCount }[key];
    if (offset) {
      const tile = this.tiles[this.activeTile ? this.tiles.indexOf(this.activeTile) + offset : 0];
      tile?.element.focus();
      if (tile) this.#selectTile(tile);
    } else if (key === " " && this.activeTile) this.#selectAndToggle(this.activeTile);
    else return false;
    return true;
  }

  describeTile({ card, isLeftOut, isLost }) {
    if (card.label) return { badge: card.label, className: "fixed" };
    if (isLost || isLeftOut) return { badge: isLost ? "unavailable" : "left out", className: "left-out" };
    return { badge: card.group_size > 1 ? `group of ${card.group_size}` : "", className: "" };
  }

  toggleTile(tile) {
    if (tile.card.label || tile.isLost) return;
    tile.isLeftOut = !tile.isLeftOut;
    if (tile.isLeftOut) excludeItem(tile.card.id, { isDeferred: false });
    else includeItem(tile.card.id);
    this.renderTile(tile);
  }

  renderTile(tile) {
    const { card, element } = tile;
    const { badge, className } = this.describeTile(tile);
    for (const name of ["fixed", "left-out", "ticked"]) element.classList.toggle(name, name === className);
    element.lastChild.textContent = badge;
    element.ariaLabel = badge ? `${card.id}, ${badge}` : card.id;
    this.#onChange();
  }

  #createTile(card) {
    const image = createElement("img", { src: getCardImageUrl(card, "small"), alt: "", draggable: "false" });
    const attributes = {
      type: "button",
      class: "card",
      tabindex: -1,
      title: card.id,
      onpointermove: () => this.#activateTile(tile),
      onclick: (event) => event.detail && this.#selectAndToggle(tile),
    };
    const element = createElement("button", attributes, image, createElement("span", { class: "badge" }));
    const tile = { card, image, element, isLeftOut: isExcluded(card.id), isLost: false };
    return tile;
  }

  /** While a name is typed, the highlight stays on the tile that will receive it. */
  #activateTile(tile) {
    if (tile === this.activeTile || isChoosingClass()) return;
    resetDigitPrefix();
    this.activeTile?.element.classList.remove("active");
    this.activeTile = tile;
    tile?.element.classList.add("active");
  }

  #selectTile(tile) {
    this.#selectedTile = tile;
    this.#activateTile(tile);
  }

  #selectAndToggle(tile) {
    this.#selectTile(tile);
    this.toggleTile(tile);
  }
}
