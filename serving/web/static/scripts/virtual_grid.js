// A scrolling grid of any number of cards. Only those near the viewport exist as elements.

import { createElement } from "./dom.js";
import { formatConfidence } from "./format.js";
import { getImageUrl } from "./job_state.js";

const TILE_SIDE = 124; // in pixels, as are the next two
const GAP = 8;
const MAX_SCROLL_HEIGHT = 15_000_000; // browsers cannot scroll much further
const OVERSCAN_ROWS = 2;
const MIN_COLUMN_COUNT = 3;

function getBadgeText({ label, method, note, confidence }) {
  if (note) return note;
  return label ? `✓ ${label}${method === "bulk" ? " (bulk)" : ""}` : formatConfidence(confidence ?? 0);
}

export class VirtualGrid {
  #content = createElement("div");
  #cards = [];
  #tilesByIndex = new Map();
  #columnCount = 1;
  #stride = TILE_SIDE; // the distance between adjacent tiles' origins
  #onOpen;
  focusedIndex = 0;
  element = createElement(
    "div",
    { class: "scroller", role: "group", "aria-label": "Pictures", tabindex: -1 },
    this.#content,
  );

  /** `onOpen` is called with the index of a clicked card. */
  constructor(onOpen) {
    this.#onOpen = onOpen;
    this.element.addEventListener("scroll", () => this.#renderTiles(), { passive: true });
    new ResizeObserver(() => this.setCards(this.#cards)).observe(this.element);
  }

  setCards(cards) {
    const hadFocus = this.element.contains(document.activeElement);
    this.#cards = cards;
    this.#columnCount = Math.max(MIN_COLUMN_COUNT, Math.floor(this.element.clientWidth / (TILE_SIDE + GAP)));
    this.#stride = (this.element.clientWidth - GAP / 2) / this.#columnCount;
    this.#content.style.height = `${Math.min(MAX_SCROLL_HEIGHT, this.#contentHeight)}px`;
    this.#content.replaceChildren();
    this.#tilesByIndex.clear();
    this.#renderTiles();
    if (hadFocus) this.focusTile(this.focusedIndex);
  }

  focusTile(index) {
    this.focusedIndex = Math.max(0, Math.min(this.#cards.length - 1, index));
    const top = Math.floor(this.focusedIndex / this.#columnCount) * this.#stride;
    const bottom = top + this.#stride + GAP;
    const offset = this.element.scrollTop * this.#scrollRatio;
    this.element.scrollTop =
      Math.max(Math.min(offset, top), bottom - this.element.clientHeight) / this.#scrollRatio;
    this.#renderTiles();
    this.#tilesByIndex.get(this.focusedIndex)?.focus({ preventScroll: true });
  }

  /** Returns whether `key` moves the focus. The first arrow key only focuses the current tile. */
  handleKey({ key }) {
    const columnCount = this.#columnCount;
    const pageSize = columnCount * Math.floor(this.element.clientHeight / this.#stride);
    const arrowOffset = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columnCount, ArrowDown: columnCount }[key];
    const offset =
      arrowOffset ?? { PageUp: -pageSize, PageDown: pageSize, Home: -Infinity, End: Infinity }[key];
    const shouldMove = !arrowOffset || this.element.contains(document.activeElement);
    if (offset) this.focusTile(this.focusedIndex + (shouldMove ? offset : 0));
    return Boolean(offset);
  }

  get #contentHeight() {
    return Math.ceil(this.#cards.length / this.#columnCount) * this.#stride + GAP;
  }

  /** The content pixels per scrolled pixel, which exceeds 1 if the content exceeds `MAX_SCROLL_HEIGHT`. */
  get #scrollRatio() {
    const { clientHeight } = this.element;
    return Math.max(1, (this.#contentHeight - clientHeight) / (MAX_SCROLL_HEIGHT - clientHeight));
  }

  #renderTiles() {
    const offset = this.element.scrollTop * this.#scrollRatio;
    const start = Math.max(0, Math.floor(offset / this.#stride) - OVERSCAN_ROWS) * this.#columnCount;
    const endRow = Math.ceil((offset + this.element.clientHeight) / this.#stride) + OVERSCAN_ROWS;
    const end = Math.min(this.#cards.length, endRow * this.#columnCount);
    for (const [index, tile] of this.#tilesByIndex) {
      if (index >= start && index < end) continue;
      tile.firstChild.removeAttribute("src"); // which cancels its request
      tile.remove();
      this.#tilesByIndex.delete(index);
    }
    for (let index = start; index < end; index++) {
      const tile = this.#tilesByIndex.get(index) ?? this.#addTile(index);
      const top = Math.floor(index / this.#columnCount) * this.#stride + GAP / 2;
      tile.style.top = `${top - offset + this.element.scrollTop}px`;
      tile.tabIndex = index === Math.max(start, Math.min(end - 1, this.focusedIndex)) ? 0 : -1;
    }
  }

  #addTile(index) {
    const card = this.#cards[index];
    const badgeText = getBadgeText(card);
    const attributes = {
      type: "button",
      class: card.label ? "card labelled" : "card",
      title: `${card.id}\n${badgeText}`,
      "aria-label": `${card.id}, ${badgeText}`,
      onclick: () => this.#onOpen(index),
      onfocus: () => Object.assign(this, { focusedIndex: index }),
    };
    const tile = createElement(
      "button",
      attributes,
      createElement("img", { src: getImageUrl(card.id, "small"), alt: "", decoding: "async" }),
      createElement("span", { class: "badge" }, badgeText),
    );
    const side = `${this.#stride - GAP}px`;
    const left = `${(index % this.#columnCount) * this.#stride + GAP / 2}px`;
    Object.assign(tile.style, { width: side, height: side, left });
    this.#content.append(tile);
    this.#tilesByIndex.set(index, tile);
    return tile;
  }
}
