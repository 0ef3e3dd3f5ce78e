// One large image with zoom and pan. A region is displayed beside the full image that contains it,
// and a member of a group or a video frame above its related items.

import { postJson } from "./api.js";
import { createElement, setChildren } from "./dom.js";
import { getCardImageUrl, getImageUrl, job } from "./job_state.js";
import { preloadThumbnails, RelatedStrip } from "./related_strip.js";
import { copyAnswer } from "./steps.js";

const MAX_ZOOM = 16;
const CLICK_ZOOM = 3;
const MAX_CLICK_DISTANCE = 6; // in pixels; a longer movement is a drag
const PAN_STEP = 120; // in pixels
const PAN_DIRECTIONS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };

/** Starts loading the images of `card`, stores their elements in `card.images`, and returns them. */
export function preloadImages(card) {
  const loadImage = (src, alt) => {
    const image = createElement("img", { src, alt, draggable: "false" });
    image.decode().catch(() => {});
    return image;
  };
  const url = getCardImageUrl(card, "large");
  card.images ??= [
    loadImage(url, card.id),
    job.has_regions && loadImage(`${url}&context`, "Its place in the whole picture"),
  ];
  preloadThumbnails(card);
  return card.images;
}

/** Adds what a card from a list lacks: its tags, its metadata and its related items. A failure is ignored. */
export async function loadDetails(card) {
  card.details ??= postJson("details", { item_ids: [card.id] }).then(
    ({ cards: [{ metadata, group_size, related_ids, ...answer } = {}] }) => {
      Object.assign(card, { metadata, group_size, related_ids, hasDetails: true });
      if (!card.method) copyAnswer(answer, card);
    },
    () => delete card.details,
  );
  await card.details;
}

export class ImageView {
  #pane = createElement("div", { class: "pane" });
  #contextPane = createElement("div", { class: "pane" });
  #message = createElement("div", { class: "empty" });
  #image = null;
  #card = null;
  #shownId = ""; // of the card, or of another member of its group
  #strip = new RelatedStrip();
  #canShowMembers;
  #transform = { scale: 1, x: 0, y: 0 };
  stage = createElement("div", { class: "stage" }, this.#pane, this.#contextPane, this.#message);
  elements = [this.stage, this.#strip.element];

  /** With `canShowMembers`, any member of the card's group can take its place, so an answer must be for all. */
  constructor({ canShowMembers = false } = {}) {
    this.#canShowMembers = canShowMembers;
    let dragDistance = 0;
    this.#pane.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.#zoomBy(Math.exp(-event.deltaY / 400), event);
    });
    this.#pane.addEventListener("pointerdown", () => {
      dragDistance = 0;
    });
    this.#pane.addEventListener("pointermove", (event) => {
      if (!event.buttons) return;
      dragDistance += Math.abs(event.movementX) + Math.abs(event.movementY);
      this.#panBy(event.movementX, event.movementY);
    });
    this.#pane.addEventListener("click", (event) => {
      if (dragDistance < MAX_CLICK_DISTANCE) this.toggleZoom(event);
    });
  }

  /** Whether the image has loaded. An answer for an image that is not displayed must be refused. */
  get isDisplayed() {
    return Boolean(this.#image?.complete && this.#image.naturalWidth);
  }

  get #isZoomed() {
    return this.#transform.scale > 1;
  }

  /** Displays `card`, which may be undefined, under `message`. A card that failed to load is retried. */
  showCard(card, ...message) {
    setChildren(this.#message, ...message);
    if (card && card === this.#card) return;
    const [image, contextImage] = card ? preloadImages(card) : [];
    [this.#card, this.#image, this.#shownId] = [card, image, card?.id ?? ""];
    this.renderStrip();
    setChildren(this.#pane, image);
    setChildren(this.#contextPane, contextImage);
    this.#contextPane.hidden = !contextImage;
    this.#zoomBy(0);
    image?.decode().catch(() => {
      if (this.#image !== image || image.naturalWidth) return;
      [card.images, this.#card] = [undefined, null];
      setChildren(this.#message, "This picture cannot be shown. Its file may have been moved or replaced.");
    });
  }

  renderStrip() {
    const onChoose = this.#memberIds.length > 0 && ((itemId) => this.#showMember(itemId));
    this.#strip.showCard(this.#card, this.#shownId, onChoose);
  }

  get #memberIds() {
    return this.#canShowMembers && this.#card?.group_size > 1 ? this.#card.related_ids : [];
  }

  /** The zoom stays, so that the same detail can be compared. */
  async #showMember(itemId) {
    const card = this.#card;
    this.#shownId = itemId;
    this.renderStrip();
    const [image, contextImage] = preloadImages({ id: itemId });
    await image.decode().catch(() => {});
    if (card !== this.#card || itemId !== this.#shownId || !image.naturalWidth) return;
    this.#image = image;
    setChildren(this.#pane, image);
    setChildren(this.#contextPane, contextImage);
    this.#zoomBy(1);
  }

  /** Returns whether the key zooms, pans or shows another member. */
  handleKey({ key, shiftKey }) {
    const [memberOffset, memberIds] = [{ ",": -1, ".": 1 }[key], this.#memberIds];
    if (memberOffset && memberIds.length) {
      this.#showMember(memberIds.at((memberIds.indexOf(this.#shownId) + memberOffset) % memberIds.length));
      return true;
    }
    const factor = { "+": 2, "=": 2, "-": 0.5, Escape: this.#isZoomed ? 0 : undefined }[key];
    const direction = shiftKey && PAN_DIRECTIONS[key];
    if (factor !== undefined) this.#zoomBy(factor);
    if (direction) this.#panBy(PAN_STEP * direction[0], PAN_STEP * direction[1]);
    return factor !== undefined || Boolean(direction);
  }

  toggleZoom(pointerEvent) {
    this.#zoomBy(this.#isZoomed ? 0 : CLICK_ZOOM, pointerEvent);
  }

  /** Multiplies the scale by `factor` about the pointer, or else the centre. A `factor` of 0 resets it. */
  #zoomBy(factor, pointerEvent) {
    const bounds = this.#pane.getBoundingClientRect();
    const [x, y] = pointerEvent
      ? [pointerEvent.clientX - bounds.x, pointerEvent.clientY - bounds.y]
      : [bounds.width / 2, bounds.height / 2];
    const previous = this.#transform;
    const scale = Math.min(MAX_ZOOM, Math.max(1, previous.scale * factor));
    this.#transform = {
      scale,
      x: x - ((x - previous.x) * scale) / previous.scale,
      y: y - ((y - previous.y) * scale) / previous.scale,
    };
    this.#panBy(0, 0);
    if (scale > 1) this.#loadFullResolution();
  }

  #panBy(deltaX, deltaY) {
    const { scale, ...offset } = this.#transform;
    const x = Math.min(0, Math.max(this.#pane.clientWidth * (1 - scale), offset.x + deltaX));
    const y = Math.min(0, Math.max(this.#pane.clientHeight * (1 - scale), offset.y + deltaY));
    this.#transform = { scale, x, y };
    this.#pane.classList.toggle("zoomed", this.#isZoomed);
    if (this.#image) this.#image.style.transform = `translate(${x}px, ${y}px) scale(${scale})`;
  }

  #loadFullResolution() {
    const image = this.#image;
    if (!this.isDisplayed || image.dataset.fullResolution) return;
    image.dataset.fullResolution = true;
    const fullImage = createElement("img", { src: getImageUrl(image.alt, "full") });
    fullImage.decode().then(
      () => image.setAttribute("src", fullImage.src),
      () => {},
    );
  }
}
