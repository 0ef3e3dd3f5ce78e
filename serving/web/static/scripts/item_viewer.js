// One item of a Browse list, enlarged over the list, where it can be relabelled.

import { setCheckedClasses } from "./class_picker.js";
import {
  createButton,
  createElement,
  createSelect,
  createToolbar,
  createViewElement,
  setChildren,
} from "./dom.js";
import { findSimilarItems } from "./find_view.js";
import { formatConfidence, formatCount, formatDetails } from "./format.js";
import { ImageView, loadDetails, preloadImages } from "./image_view.js";
import { runInput } from "./input_queue.js";
import { job } from "./job_state.js";
import { showToast } from "./notifications.js";
import { copyAnswer, setLabels, setTags } from "./steps.js";

const PRELOAD_COUNT = 2;
const SCOPE_OPTIONS = [
  ["group", "Label the whole group"],
  ["item", "Label only this picture"],
];

/** An answer's meaning depends on the item's tags and group, which a list's card may lack. */
const needsDetails = () => job.multi_label || job.has_groups;

export class ItemViewer {
  #imageView = new ImageView();
  #title = createElement("h2");
  #itemName = createElement("p", { class: "name" });
  #scopeSelect = createSelect("Scope", SCOPE_OPTIONS, "group", () => this.element.focus());
  #answeredCards = new WeakSet();
  #cards;
  #onClose;
  index;

  constructor(cards, index, onClose) {
    [this.#cards, this.#onClose] = [cards, onClose];
    const repeatable = { "data-repeatable": "" };
    this.element = createViewElement(
      "Enlarged picture",
      createToolbar(
        this.#title,
        createButton("Previous", () => this.#moveBy(-1), "←", repeatable),
        createButton("Next", () => this.#moveBy(1), "→", repeatable),
        createButton("Close", onClose, "Esc"),
      ),
      ...this.#imageView.elements,
      createToolbar(
        this.#itemName,
        this.#scopeSelect,
        createButton("More like this", () => findSimilarItems(this.#currentCard), "*"),
        createButton("Remove label", () => this.#removeLabel(), "Del"),
      ),
    );
    this.element.classList.add("viewer");
    this.showIndex(index);
  }

  get #currentCard() {
    return this.#cards[this.index];
  }

  /** An input that waited for an undo applies only to a card that the annotator has answered here. */
  captureTarget() {
    let card;
    runInput((wasDeferred) => {
      const isDisplayed = this.#imageView.isDisplayed && (!needsDetails() || this.#currentCard.hasDetails);
      const isSeen = wasDeferred ? this.#answeredCards.has(this.#currentCard) : isDisplayed;
      card = isSeen ? this.#currentCard : undefined;
    });
    return (choice) =>
      runInput(() => {
        if (!card) return showToast("Not applied: the picture was not on screen yet");
        if (!(choice.name || card.label || card.is_complete)) return;
        showToast(this.#applyChoice(card, choice));
        this.#answeredCards.add(card);
        this.showIndex(this.#cards.indexOf(card) + (choice.name && !job.multi_label ? 1 : 0));
      });
  }

  /** Labels `card`, or toggles one of its tags. Returns a description of that. */
  #applyChoice(card, choice) {
    const options = { scope: this.#scopeSelect.value };
    const removesTag = job.multi_label && card.tags?.includes(choice.name);
    if (removesTag) setTags([card], () => ({ absent: [choice.name] }), options);
    else setLabels([card], choice, options);
    const memberIds = card.group_size > 1 && options.scope === "group" ? card.related_ids : [];
    for (const member of this.#cards.filter((other) => other === card || memberIds.includes(other.id))) {
      copyAnswer(card, member);
      member.note = "";
    }
    if (!choice.name) return "Label removed";
    return job.multi_label
      ? `${removesTag ? "Removed" : "Added"} ${choice.name}`
      : `Last picture: ${choice.name}`;
  }

  handleKey(event) {
    if (this.#imageView.handleKey(event)) return true;
    const command = {
      ArrowLeft: () => this.#moveBy(-1),
      ArrowRight: () => this.#moveBy(1),
      Escape: this.#onClose,
      Delete: () => this.#removeLabel(),
      "*": () => findSimilarItems(this.#currentCard),
    }[event.key];
    command?.();
    return Boolean(command);
  }

  showIndex(index) {
    this.index = Math.max(0, Math.min(this.#cards.length - 1, index));
    const card = this.#currentCard;
    this.#imageView.showCard(card);
    this.#renderText();
    loadDetails(card).then(() => {
      if (card !== this.#currentCard || !this.element.isConnected) return;
      this.#imageView.renderStrip();
      this.#renderText();
    });
    for (const nextCard of this.#cards.slice(this.index + 1, this.index + 1 + PRELOAD_COUNT)) {
      preloadImages(nextCard);
      loadDetails(nextCard);
    }
    for (const offset of [-PRELOAD_COUNT, PRELOAD_COUNT + 1]) delete this.#cards[this.index + offset]?.images;
  }

  #renderText() {
    const {
      id,
      label,
      method,
      prediction,
      confidence = 0,
      note,
      tags,
      is_complete,
      group_size,
    } = this.#currentCard;
    this.element.ariaBusy = needsDetails() && !this.#currentCard.hasDetails;
    this.#scopeSelect.hidden = !(group_size > 1);
    setCheckedClasses((job.multi_label && tags) || []);
    const labelText = label && `${method === "bulk" ? "Confirmed in bulk as" : "Labelled"} ${label}`;
    const predictionText = prediction && `The model guesses ${prediction}, ${formatConfidence(confidence)}`;
    setChildren(
      this.#title,
      labelText || predictionText || (is_complete ? "Has no tag" : "Not labelled"),
      note && createElement("span", { class: "muted" }, `: ${note}`),
    );
    const position = ` (${formatCount(this.index + 1)} of ${formatCount(this.#cards.length)})`;
    const details = position + formatDetails(this.#currentCard);
    setChildren(this.#itemName, id, createElement("span", { class: "muted" }, details));
  }

  #moveBy(offset) {
    runInput(() => this.showIndex(this.index + offset));
  }

  #removeLabel() {
    this.captureTarget()({ name: "" });
  }
}
