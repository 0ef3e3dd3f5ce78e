// The thumbnails under a large image: the members of its group, or a video frame's neighbours.

import { createElement, setChildren } from "./dom.js";
import { formatCount } from "./format.js";
import { getImageUrl } from "./job_state.js";

/** Starts loading the thumbnails of `card`, stores their elements in `card.thumbnails`, and returns them. */
export function preloadThumbnails(card) {
  const loadThumbnail = (id) =>
    createElement("img", { src: getImageUrl(id, "small"), alt: "", draggable: "false" });
  if (card.related_ids) card.thumbnails ??= card.related_ids.map(loadThumbnail);
  return card.thumbnails ?? [];
}

export class RelatedStrip {
  element = createElement("div", { class: "strip", role: "group", hidden: true });

  /** Marks `shownId` among the related items of `card`. With `onChoose`, each can be clicked. */
  showCard(card, shownId, onChoose) {
    const ids = card?.related_ids ?? [];
    const isGroup = card?.group_size > 1;
    this.element.hidden = ids.length < 2;
    this.element.classList.toggle("members", isGroup);
    this.element.ariaLabel = isGroup ? `A group of ${formatCount(card.group_size)}` : "Neighbouring frames";
    const createTile = (id, index) => {
      const attributes = {
        class: shownId === id || shownId.startsWith(`${id}#`) ? "card active" : "card",
        title: id,
        ...(onChoose && { onclick: () => onChoose(id), "data-repeatable": "" }),
      };
      const seconds = /#t=([\d.]+)/.exec(id)?.[1];
      const badge = createElement("span", { class: "badge" }, seconds && `${seconds} s`);
      return createElement("div", attributes, preloadThumbnails(card)[index], badge);
    };
    setChildren(this.element, ids.map(createTile));
  }
}
