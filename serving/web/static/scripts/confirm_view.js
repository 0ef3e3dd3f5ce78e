// The Confirm view: a grid of items predicted as one class, to correct singly and then accept in bulk.
// In a multi-label job, the grid asks about one tag, and accepting it saves a yes or a no for each tile.

import { postJson } from "./api.js";
import {
  createButton,
  createElement,
  createSelect,
  createToolbar,
  createViewElement,
  setChildren,
} from "./dom.js";
import { excludeItem, listDeferredIds } from "./excluded_items.js";
import { getConditions } from "./filter_bar.js";
import { formatCount } from "./format.js";
import { runInput } from "./input_queue.js";
import { findClass, job, resolveClassName } from "./job_state.js";
import { releaseLeases, releaseUnusedLeases } from "./leases.js";
import { readStored, writeStored } from "./local_storage.js";
import { clearError, showError, showToast } from "./notifications.js";
import { flushOutbox, TAB_ID } from "./outbox.js";
import { formatRoute, replaceRoute } from "./routes.js";
import { copyAnswer, setLabels, setTags } from "./steps.js";
import { isTicked, TagGrid } from "./tag_grid.js";
import { TileGrid } from "./tile_grid.js";
import { undoLastStep } from "./undo.js";

const TILE_SIDES = { Small: 96, Medium: 132, Large: 210 }; // in pixels
const ORDER_OPTIONS = [
  ["least", "Least sure first"],
  ["most", "Surest first"],
];
const MAX_TILE_COUNT = 400;
const MIN_DISPLAY_MS = 300; // a second press of Enter must not accept a grid that nobody has seen

export class ConfirmView {
  #title = createElement("h2");
  #subtitle = createElement("p", { class: "muted" }, "\u00a0");
  #message = createElement("div", { class: "empty" });
  #acceptButton = createButton("", () => this.#acceptGrid(), null, { class: "primary" });
  #grid = new (job.multi_label ? TagGrid : TileGrid)(() => this.#renderAcceptButton());
  #classSelect = createSelect("Class", [], "", (name) => location.assign(formatRoute("confirm", name)));
  #settings = { order: "least", side: "Medium", ...readStored("grid") };
  #resizeObserver = new ResizeObserver(() =>
    this.#generation ? this.#grid.updateLayout() : this.#loadGrid(),
  );
  #requestedClass; // "" lets the server choose
  #displayedClass = "";
  #generation = 0; // increases with each grid, so that an outdated response or timer is ignored
  #savedGrid = null; // the last grid of tags, whose cards have its answers as their confidence
  #isAcceptable = false;
  #needsReload = false;

  constructor(requestedClass) {
    this.#requestedClass = resolveClassName(requestedClass) ?? "";
    const createSettingSelect = (label, options, setting) =>
      createSelect(label, options, this.#settings[setting], (value) => {
        this.#settings[setting] = value;
        writeStored("grid", this.#settings);
        this.element.focus();
        this.#loadGrid();
      });
    const sizeOptions = Object.keys(TILE_SIDES).map((name) => [name, name]);
    const hint = job.multi_label
      ? "Click a picture to change its answer."
      : "Point at an odd one and press its class’s key, or click to leave it out.";
    const tickButtons = job.multi_label && [
      createButton("All yes", () => this.#grid.tickAll(true)),
      createButton("All no", () => this.#grid.tickAll(false)),
    ];
    this.element = createViewElement(
      "Confirm",
      createToolbar(
        createElement("div", {}, this.#title, this.#subtitle),
        this.#classSelect,
        !job.multi_label && createSettingSelect("Order", ORDER_OPTIONS, "order"),
        createSettingSelect("Size", sizeOptions, "side"),
      ),
      createElement("div", { class: "holder" }, this.#grid.element, this.#message),
      createToolbar(
        createElement("p", { class: "muted hint" }, hint),
        tickButtons,
        createButton("Undo", () => undoLastStep(this), "⌫"),
        this.#acceptButton,
      ),
    );
    this.#renderHeader();
    this.#renderAcceptButton();
    this.#resizeObserver.observe(this.#grid.element);
  }

  /** A correction is a label of its own, and is saved at once. In a grid of tags, a tag opens its grid. */
  captureTarget() {
    if (job.multi_label)
      return ({ name }) =>
        findClass(name)
          ? location.assign(formatRoute("confirm", name))
          : showToast("Make a new tag in Label");
    const tile = this.#grid.activeTile;
    return (choice) =>
      runInput((wasDeferred) => {
        if (!tile) return showToast("Point at a picture first, or move to one with the arrow keys");
        if (wasDeferred && !tile.element.isConnected) return showToast("Not applied: the grid has changed");
        setLabels([tile.card], choice);
        showToast(`Fixed: ${choice.name}`);
        this.#grid.renderTile(tile);
      });
  }

  restoreItems({ cards: members, class_name }) {
    if (job.multi_label) return this.#restoreTagGrid(members);
    // A group has one tile, which stays the same member if it is on screen.
    const cards = [...Map.groupBy(members, (card) => card.group ?? card).values()].map((group) => ({
      ...(group.find(({ id }) => this.#grid.findTile(id)) ?? group[0]),
      group_size: group.length,
    }));
    const openCards = cards.filter((card) => !card.label);
    const tile = cards.length === 1 && this.#grid.findTile(cards[0].id);
    if (tile) {
      copyAnswer(cards[0], tile.card);
      this.#grid.renderTile(tile);
    } else if (cards.length === 1 && openCards.length && this.#grid.tiles.length) {
      // It is from another grid, so accepting this one must not label it.
      excludeItem(cards[0].id, { isDeferred: false });
      this.#grid.appendCards(openCards);
    } else if (openCards.length && resolveClassName(class_name)) {
      const previousIds = this.listLeasedIds();
      this.#showGrid(openCards, class_name, `${formatCount(openCards.length)} brought back by Undo`);
      releaseUnusedLeases(previousIds);
    }
  }

  /** Shows the last saved grid again with its answers, if that is the step that was undone. */
  #restoreTagGrid(cards) {
    const [saved, previousIds] = [this.#savedGrid, this.listLeasedIds()];
    const restoredCards = saved?.cards.filter(({ id }) => cards.some((card) => card.id === id)) ?? [];
    this.#savedGrid = null;
    if (!restoredCards.length || !resolveClassName(saved.tag)) return this.#loadGrid();
    this.#showGrid(restoredCards, saved.tag, `${formatCount(restoredCards.length)} brought back by Undo`);
    releaseUnusedLeases(previousIds);
  }

  listLeasedIds() {
    return this.#grid.tiles.filter(({ card, isLost }) => !card.label && !isLost).map(({ card }) => card.id);
  }

  /** A lost tile keeps its position, so that no other tile moves under the pointer. */
  dropItems(itemIds) {
    for (const tile of this.#grid.tiles.filter(({ card }) => itemIds.includes(card.id))) {
      tile.isLost = true;
      this.#grid.renderTile(tile);
    }
  }

  handleKey(event) {
    if (event.key !== "Enter") return this.#grid.handleKey(event);
    this.#acceptGrid();
    return true;
  }

  handleJobChange() {
    const requestedClass = resolveClassName(this.#requestedClass) ?? "";
    if (requestedClass !== this.#requestedClass) replaceRoute("confirm", requestedClass);
    this.#requestedClass = requestedClass;
    const displayedClass = resolveClassName(this.#displayedClass) ?? "";
    if (this.#displayedClass && !displayedClass) this.#loadGrid();
    this.#displayedClass = displayedClass;
    this.#renderHeader();
  }

  poll() {
    if (this.#needsReload) this.#loadGrid();
  }

  close() {
    this.#generation += 1;
    this.#resizeObserver.disconnect();
  }

  async #loadGrid() {
    const previousIds = this.listLeasedIds();
    if (this.#grid.tiles.length) this.#showGrid([], "", "\u00a0");
    const generation = ++this.#generation;
    this.#needsReload = false;
    try {
      await Promise.all([flushOutbox(), releaseLeases(previousIds)]);
      if (generation !== this.#generation) return;
      const { cards, class_name, remaining_count, is_current } = await postJson("grid", {
        holder: TAB_ID,
        count: Math.min(MAX_TILE_COUNT, this.#grid.getCapacity(TILE_SIDES[this.#settings.side])),
        class_name: this.#requestedClass,
        most_confident_first: this.#settings.order === "most",
        excluded_ids: listDeferredIds(),
        where: getConditions(),
      });
      if (generation !== this.#generation) return releaseUnusedLeases(cards.map((card) => card.id));
      clearError("fetching");
      const subtitle = job.multi_label
        ? `The ${formatCount(cards.length)} likeliest of those not decided yet`
        : `${formatCount(cards.length)} of ${formatCount(remaining_count)} predicted`;
      this.#showGrid(cards, class_name, cards.length ? subtitle : "\u00a0");
      if (!cards.length) this.#showEmptyMessage(is_current);
    } catch (error) {
      if (generation !== this.#generation) return;
      this.#needsReload = true;
      showError("fetching", error.message);
    }
  }

  #showEmptyMessage(isCurrent) {
    const reason = job.classes.length
      ? "No prediction is left to confirm here."
      : "Label a few pictures first.";
    setChildren(this.#message, isCurrent ? reason : "The model is catching up…");
    this.#needsReload = true;
  }

  async #showGrid(cards, className, subtitle) {
    const generation = ++this.#generation;
    [this.#displayedClass, this.#isAcceptable, this.#needsReload] = [className, false, false];
    this.#grid.setCards(cards);
    setChildren(this.#message);
    setChildren(this.#subtitle, subtitle);
    this.#renderHeader();
    this.#renderAcceptButton();
    await Promise.allSettled(this.#grid.tiles.map(({ image }) => image.decode()));
    await new Promise((resolve) => setTimeout(resolve, MIN_DISPLAY_MS));
    if (generation !== this.#generation) return;
    this.#isAcceptable = cards.length > 0;
    this.#renderAcceptButton();
  }

  #renderHeader() {
    const question = `${job.multi_label ? "Which of these have" : "Are these all"} “${this.#displayedClass}”?`;
    setChildren(this.#title, this.#displayedClass ? question : "Confirm in bulk");
    const names = ["", ...job.classes.map(({ name }) => name)];
    const listedNames = Array.from(this.#classSelect.options, (option) => option.value);
    if (JSON.stringify(names) === JSON.stringify(listedNames)) return;
    setChildren(
      this.#classSelect,
      names.map((value) => createElement("option", { value }, value || "Any class")),
    );
    this.#classSelect.value = this.#requestedClass;
  }

  #listUnmarkedTiles() {
    return this.#grid.tiles.filter(
      ({ card, isLeftOut, isLost }) => !card.label && (job.multi_label || !isLeftOut) && !isLost,
    );
  }

  /** Returns the unmarked tiles whose images are displayed. */
  #listAcceptedTiles() {
    return this.#listUnmarkedTiles().filter(({ image }) => image.naturalWidth);
  }

  #renderAcceptButton() {
    const tiles = this.#isAcceptable ? this.#listAcceptedTiles() : this.#listUnmarkedTiles();
    this.#acceptButton.disabled = !this.#isAcceptable;
    const yesCount = tiles.filter(isTicked).length;
    const counts = job.multi_label
      ? `${yesCount} yes, ${tiles.length - yesCount} no`
      : formatCount(tiles.length);
    setChildren(this.#acceptButton, `Accept ${counts}`, createElement("kbd", {}, "Enter"));
  }

  /** An Enter that waited for an undo is dropped, since the undo may have changed the grid. */
  #acceptGrid() {
    runInput((wasDeferred) => {
      if (wasDeferred || !this.#isAcceptable) return;
      if (job.multi_label) this.#saveTags(this.#listAcceptedTiles(), this.#displayedClass);
      else
        this.#saveLabels(
          this.#listAcceptedTiles().map((tile) => tile.card),
          this.#displayedClass,
        );
      this.#loadGrid();
    });
  }

  #saveLabels(cards, name) {
    if (cards.length) setLabels(cards, { name }, { isBulk: true }).then(reportConflicts);
    for (const itemId of this.listLeasedIds()) excludeItem(itemId, { isDeferred: true });
    showToast(`${formatCount(cards.length)} confirmed as ${name}`);
  }

  #saveTags(tiles, tag) {
    const answers = tiles.map((tile) => ({ ...tile.card, confidence: Number(isTicked(tile)) }));
    this.#savedGrid = { tag, cards: structuredClone(answers) };
    const decide = ({ confidence }) => ({ [confidence ? "present" : "absent"]: [tag] });
    if (answers.length) setTags(answers, decide, { isBulk: true }).then(reportConflicts);
    showToast(`${formatCount(tiles.filter(isTicked).length)} of ${formatCount(tiles.length)} have ${tag}`);
  }
}

function reportConflicts(result) {
  const count = result?.conflict_ids.length;
  if (!count) return;
  const text = `${formatCount(count)} of that grid kept the answer that someone else gave meanwhile, or were replaced.`;
  showError("conflicts", text, { canDismiss: true });
}
