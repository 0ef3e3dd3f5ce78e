// A queue of images to answer one at a time. The next few are preloaded, and more are fetched ahead.

import { createRandomId } from "./api.js";
import { createButton, createElement, createToolbar, createViewElement, setChildren } from "./dom.js";
import { formatConfidence, formatDetails } from "./format.js";
import { ImageView, loadDetails, preloadImages } from "./image_view.js";
import { runInput } from "./input_queue.js";
import { resolveClassName } from "./job_state.js";
import { releaseUnusedLeases } from "./leases.js";
import { clearError, showError, showToast } from "./notifications.js";
import { flushOutbox, TAB_ID } from "./outbox.js";
import { copyAnswer, rejectLabel, setLabels, setTags, skipItem } from "./steps.js";
import { TagDraft } from "./tag_draft.js";
import { undoLastStep } from "./undo.js";

const PRELOAD_COUNT = 4;
const MAX_CAPACITY = 40;
const LOW_WATERMARK = 2;
const MAX_RECENT_CARDS = 20;
// After the image changes without an input, a key that was meant for the previous image may still arrive.
const INPUT_LOCK_MS = 1000;
const MIN_TAG_DISPLAY_MS = 300; // a second press of Enter must not save the tags of an image that nobody has seen

export class LabelQueue {
  #cards = [];
  #recentCards = new Map(); // answered cards by id, whose loaded images an undo reuses
  #imageView = new ImageView({ canShowMembers: true });
  #tagDraft = null;
  #lastAnswerTime = -Infinity;
  #itemName = createElement("p", { class: "name" });
  #predictionButton = createButton("", () => this.#acceptPrediction(), null, {
    class: "guess",
    hidden: true,
  });
  #source;
  #capacity;
  #requestId = createRandomId();
  #isFetching = false;
  #isExhausted = false;
  #isClosed = false;
  #lockedUntil = 0;

  /**
   * `source` has `capacity`, `fetchCards(batchRequest)` and `describeEmptyQueue()`. It may have `header`,
   * `buttons`, `handleKey(event)`, `handleJobChange()`, `onAnswer()`, `togglesTags` and `isAudit`. An audit's
   * queue has a fixed capacity, displays no prediction, and includes items that have an unverified label.
   */
  constructor(viewName, source) {
    this.#source = source;
    this.#capacity = source.capacity;
    if (source.togglesTags) this.#tagDraft = new TagDraft({ startsEmpty: source.isAudit });
    this.#imageView.stage.append(this.#tagDraft?.element ?? this.#predictionButton);
    const buttons = [
      ...(source.buttons ?? []),
      createButton("Zoom", () => this.#imageView.toggleZoom(), "+"),
      createButton("Undo", () => undoLastStep(this), "⌫"),
      createButton("Skip", () => this.#skipCurrent(), "Space"),
      this.#tagDraft && createButton("Save tags", () => this.#saveTags(), "Enter", { class: "primary" }),
    ];
    const toolbar = createToolbar(this.#itemName, buttons);
    this.element = createViewElement(viewName, source.header, ...this.#imageView.elements, toolbar);
    this.#render();
  }

  get currentCard() {
    return this.#cards[0];
  }

  captureTarget() {
    if (this.#tagDraft) {
      const useCard = this.#bindCard({ mustBeDisplayed: true }, () => this.#lockInput());
      return (choice) => useCard((card) => this.#tagDraft.toggleTag(card, choice));
    }
    const answerCard = this.#captureCard({ mustBeDisplayed: true });
    return (choice) => answerCard((card) => setLabels([card], choice), choice.name);
  }

  rejectCurrent(className) {
    this.#captureCard({ mustBeDisplayed: true })((card) => rejectLabel(card, className), `not ${className}`);
  }

  /** Shows the step's item again, if it had one item or one group. */
  restoreItems({ cards }) {
    this.#source.onAnswer?.();
    const restored = cards.find(({ id }) => this.#recentCards.has(id)) ?? cards[0];
    if (
      !restored ||
      cards.some((other) => other !== restored && (!other.group || other.group !== restored.group))
    )
      return;
    if (restored.is_verified || (restored.is_complete && !this.#source.isAudit)) return;
    const card = this.#recentCards.get(restored.id) ?? restored;
    copyAnswer(restored, card);
    if (card === restored && card.group) loadDetails(card).then(() => this.#renderDetails(card));
    this.#cards = [card, ...this.#cards.filter(({ id }) => id !== card.id)];
    this.#render();
  }

  listLeasedIds() {
    return this.#cards.map((card) => card.id);
  }

  dropItems(itemIds) {
    if (itemIds.includes(this.currentCard?.id)) {
      this.#lockedUntil = performance.now() + INPUT_LOCK_MS;
      showToast("That picture went to someone else, or has left the job");
    }
    this.#cards = this.#cards.filter((card) => !itemIds.includes(card.id));
    this.#render();
  }

  handleKey(event) {
    if (this.#imageView.handleKey(event)) return true;
    if (event.key === " ") this.#skipCurrent();
    else if (event.key === "Enter" && this.#tagDraft) this.#saveTags();
    else if (event.key === "Enter") this.#acceptPrediction();
    else return this.#source.handleKey?.(event);
    return true;
  }

  handleJobChange() {
    this.#source.handleJobChange?.();
    this.#renderPrediction();
  }

  /** Retries a failed image or fetch. The server may also have more items than at the last fetch. */
  poll() {
    this.#isExhausted &&= this.#cards.length > 0;
    if (!this.#imageView.isDisplayed && this.currentCard) this.#render();
    else this.#refillQueue();
  }

  close() {
    this.#isClosed = true;
  }

  /** Binds the current card, and returns a function that answers it with `createStep(card)`. */
  #captureCard(options) {
    const useCard = this.#bindCard(options);
    return (createStep, summary) => useCard((card) => this.#answerCard(card, createStep, summary));
  }

  /**
   * Returns a function that passes the card that is current now to its callback, or else calls `onMiss`. An
   * input that waited for an undo applies only to a card that the undo restored and the annotator had seen.
   */
  #bindCard({ mustBeDisplayed }, onMiss) {
    let card;
    runInput((wasDeferred) => {
      const isSeen = wasDeferred
        ? this.#recentCards.has(this.currentCard?.id)
        : this.#imageView.isDisplayed || !mustBeDisplayed;
      card = isSeen && performance.now() >= this.#lockedUntil ? this.currentCard : undefined;
    });
    return (callback) =>
      runInput(() => {
        if (card) return callback(card);
        showToast("Not applied: the picture was not on screen yet");
        onMiss?.();
      });
  }

  #answerCard(card, createStep, summary) {
    createStep(card);
    showToast(`Last picture: ${summary}`);
    this.#lastAnswerTime = performance.now();
    this.#removeAnsweredCard(card);
  }

  /** After a lost toggle, the Enter that follows would save an incomplete list. */
  #lockInput() {
    if (performance.now() >= this.#lockedUntil) this.#lockedUntil = performance.now() + INPUT_LOCK_MS;
  }

  #saveTags() {
    this.#bindCard({ mustBeDisplayed: true })((card) => {
      if (!card.isEdited && performance.now() < this.#lastAnswerTime + MIN_TAG_DISPLAY_MS) return;
      const choices = this.#tagDraft.listChoices(card);
      const present = choices.map(({ name }) => name);
      const options = { isNewClass: choices.some((choice) => choice.isNewClass) };
      const createStep = () => setTags([card], () => ({ present, is_complete: true }), options);
      this.#answerCard(card, createStep, present.join(", ") || "no tag");
    });
  }

  #removeAnsweredCard(card) {
    this.#cards = this.#cards.filter(({ id }) => id !== card.id);
    this.#recentCards.delete(card.id);
    this.#recentCards.set(card.id, card);
    if (this.#recentCards.size > MAX_RECENT_CARDS)
      this.#recentCards.delete(this.#recentCards.keys().next().value);
    this.#render();
    this.#source.onAnswer?.();
  }

  /** An image that cannot be displayed can still be skipped. */
  #skipCurrent() {
    this.#captureCard({ mustBeDisplayed: false })(skipItem, "skipped");
  }

  #acceptPrediction() {
    const [card, name] = [this.currentCard, this.#getPredictedClass()];
    if (!name) return;
    const labelCard = this.captureTarget();
    // The prediction was displayed for `card`, which a pending undo may replace.
    runInput(() => {
      if (card === this.currentCard) labelCard({ name });
    });
  }

  #getPredictedClass() {
    return this.#source.isAudit ? undefined : resolveClassName(this.currentCard?.prediction);
  }

  #render() {
    const card = this.currentCard;
    const message = this.#isExhausted ? this.#source.describeEmptyQueue() : "Choosing pictures…";
    this.#imageView.showCard(card, !card && message);
    this.#renderName();
    this.#renderPrediction();
    this.#cards.slice(1, 1 + PRELOAD_COUNT).forEach(preloadImages);
    this.#refillQueue();
  }

  #renderName() {
    const card = this.currentCard;
    setChildren(
      this.#itemName,
      card?.id,
      card && createElement("span", { class: "muted" }, formatDetails(card)),
    );
  }

  #renderDetails(card) {
    if (card !== this.currentCard) return;
    this.#imageView.renderStrip();
    this.#renderName();
  }

  #renderPrediction() {
    if (!this.#isClosed) this.#tagDraft?.showCard(this.currentCard);
    const name = this.#getPredictedClass();
    this.#predictionButton.hidden = !name;
    const text = name ? `Likely ${name}, ${formatConfidence(this.currentCard.confidence)}` : "";
    if (this.#predictionButton.firstChild?.textContent !== text)
      setChildren(this.#predictionButton, text, name && createElement("kbd", {}, "Enter"));
  }

  async #refillQueue() {
    if (this.#isClosed || this.#isFetching || this.#isExhausted) return;
    if (this.#cards.length > this.#capacity / 2) return;
    this.#isFetching = true;
    const initialLength = this.#cards.length;
    try {
      await flushOutbox();
      const count = Math.max(1, this.#capacity - this.#cards.length);
      const cards = await this.#source.fetchCards({ holder: TAB_ID, request_id: this.#requestId, count });
      if (this.#isClosed) return releaseUnusedLeases(cards.map((card) => card.id));
      this.#requestId = createRandomId(); // a failed request is retried with the same id
      clearError("fetching");
      // An annotator who nearly emptied the queue during the fetch needs a longer one.
      if (initialLength > LOW_WATERMARK && this.#cards.length <= LOW_WATERMARK && !this.#source.isAudit)
        this.#capacity = Math.min(MAX_CAPACITY, 2 * this.#capacity);
      const newCards = cards.filter((card) => !this.#cards.some(({ id }) => id === card.id));
      this.#cards.push(...newCards);
      [this.#isExhausted, this.#isFetching] = [newCards.length === 0, false];
      this.#render();
    } catch (error) {
      this.#isFetching = false;
      if (!this.#isClosed) showError("fetching", error.message);
    }
  }
}
