// The Browse view: every item of one class, or the items that need review.

import { postJson } from "./api.js";
import { showRemoveDialog, showRenameDialog } from "./class_dialogs.js";
import { setCheckedClasses } from "./class_picker.js";
import { createButton, createElement, createToolbar, createViewElement, setChildren } from "./dom.js";
import { getConditions } from "./filter_bar.js";
import { formatCount } from "./format.js";
import { ItemViewer } from "./item_viewer.js";
import { findClass, job, resolveClassName } from "./job_state.js";
import { clearError, showError, showToast } from "./notifications.js";
import { flushOutbox } from "./outbox.js";
import { formatRoute, openRoute } from "./routes.js";
import { createSearchForm, getUploadedImage } from "./search_form.js";
import { copyAnswer } from "./steps.js";
import { undoLastStep } from "./undo.js";
import { VirtualGrid } from "./virtual_grid.js";

const LISTS = {
  class: { title: "By class", emptyText: "Label a few pictures first." },
  all: { title: "All", emptyText: "No image matches." },
  suspects: { title: "Look wrong", emptyText: "No label looks wrong. It takes a few in each class to tell." },
  disputes: { title: "Disagreements", emptyText: "No two annotators disagree.", needsOneLabel: true },
  novel: {
    title: "Like no class",
    emptyText: "Every image is like one of your classes.",
    needsOneLabel: true,
  },
  search: { title: "Search", emptyText: "Type a phrase, or choose a picture." },
};

export class BrowseView {
  #subtitle = createElement("p", { class: "muted" }, "\u00a0");
  #message = createElement("div", { class: "empty" });
  #grid = new VirtualGrid((index) => this.#openViewer(index));
  #cards = [];
  #viewer = null;
  #kind;
  #className;
  #phrase;
  #staleVersion = null; // the `prediction_version` at which the list was loaded, if it was outdated even then

  /** `argument` is the class of a "class" list, or the phrase of a "search". */
  constructor(kind, argument = "") {
    this.#kind = Object.hasOwn(LISTS, kind) ? kind : "class";
    const name = this.#kind === "class" ? (resolveClassName(argument) ?? job.classes[0]?.name ?? "") : "";
    this.#className = name;
    this.#phrase = this.#kind === "search" ? argument : "";
    const lists = Object.entries(LISTS).filter(([, list]) => !(job.multi_label && list.needsOneLabel));
    const tabs = lists.map(([tabKind, { title }]) => {
      const isCurrent = tabKind === this.#kind;
      const attributes = {
        class: "button",
        href: formatRoute("browse", tabKind),
        "aria-current": isCurrent && "page",
      };
      return createElement("a", attributes, title);
    });
    const classActions = name && [
      createElement("a", { class: "button", href: formatRoute("find", name) }, "Find more"),
      createButton("Rename or merge", () => showRenameDialog(name)),
      createButton("Remove class", () => showRemoveDialog(name)),
    ];
    const heading = createElement("h2", {}, name || LISTS[this.#kind].title);
    this.element = createViewElement(
      "Browse",
      createElement("div", { class: "tabs" }, tabs),
      createToolbar(
        createElement("div", {}, heading, this.#subtitle),
        classActions,
        this.#kind === "search" && createSearchForm(this.#phrase),
        createButton("Undo", () => undoLastStep(this), "⌫"),
      ),
      createElement("div", { class: "holder" }, this.#grid.element, this.#message),
    );
    this.#loadCards();
  }

  /** Without an enlarged image, choosing a class opens its list. */
  captureTarget() {
    if (this.#viewer) return this.#viewer.captureTarget();
    return ({ name }) => {
      if (findClass(name)) location.hash = formatRoute("browse", "class", name);
      else showToast("Open a picture to give it a new class");
    };
  }

  restoreItems({ cards }) {
    const restoredById = new Map(cards.map((card) => [card.id, card]));
    const affectedCards = this.#cards.filter((card) => restoredById.has(card.id));
    for (const card of affectedCards) copyAnswer(restoredById.get(card.id), card);
    const isSingleListedItem = cards.length === 1 && affectedCards.length === 1;
    if (this.#viewer)
      this.#viewer.showIndex(isSingleListedItem ? this.#cards.indexOf(affectedCards[0]) : this.#viewer.index);
    else if (isSingleListedItem) this.#grid.setCards(this.#cards);
    else if (this.#kind !== "class") this.#loadCards();
    else if (job.multi_label) openRoute("browse", "class", this.#className);
    else openRoute("browse", "class", cards.find((card) => card.label)?.label ?? this.#className);
  }

  handleKey(event) {
    return (this.#viewer ?? this.#grid).handleKey(event);
  }

  handleJobChange() {
    const currentName = resolveClassName(this.#className);
    if (currentName && currentName !== this.#className && !this.#viewer)
      openRoute("browse", "class", currentName);
  }

  /** Reloads an outdated list, unless the annotator has started to go through it. */
  poll() {
    const isAtStart = !this.#viewer && this.#grid.element.scrollTop === 0 && this.#grid.focusedIndex === 0;
    if (this.#staleVersion !== null && this.#staleVersion !== job.prediction_version && isAtStart)
      this.#loadCards();
  }

  async #loadCards() {
    const version = job.prediction_version;
    this.#staleVersion = null;
    try {
      await flushOutbox();
      const { cards, is_current } = await postJson("cards", {
        kind: this.#kind,
        class_name: this.#className,
        phrase: this.#phrase,
        image: this.#kind === "search" && !this.#phrase ? getUploadedImage() : null,
        where: getConditions(),
      });
      clearError("fetching");
      this.#staleVersion = is_current && !this.#viewer ? null : version;
      if (this.#viewer) return; // it was opened during the request, on the previous cards
      this.#cards = cards;
      const labelledCount = cards.filter((card) => card.label).length;
      const summary = this.#className
        ? `${formatCount(labelledCount)} labelled, then ${formatCount(cards.length - labelledCount)} predicted, the surest first`
        : `${formatCount(cards.length)} ${this.#kind === "search" ? "closest, the best first" : "in all"}`;
      setChildren(this.#subtitle, summary, !is_current && ". The model is catching up…");
      setChildren(
        this.#message,
        !cards.length && is_current && LISTS[getConditions().length ? "all" : this.#kind].emptyText,
      );
      this.#grid.setCards(cards);
    } catch (error) {
      this.#staleVersion = -1;
      showError("fetching", error.message);
    }
  }

  #openViewer(index) {
    this.#viewer = new ItemViewer(this.#cards, index, () => this.#closeViewer());
    this.element.after(this.#viewer.element);
    this.element.inert = true;
    this.#viewer.element.focus();
  }

  #closeViewer() {
    const { element, index } = this.#viewer;
    element.remove();
    setCheckedClasses([]);
    [this.#viewer, this.element.inert] = [null, false];
    this.#grid.setCards(this.#cards);
    this.#grid.focusTile(index);
  }
}
