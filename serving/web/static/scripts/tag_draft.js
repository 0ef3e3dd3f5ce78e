// The tags that are ticked for the current image, and not saved yet.

import { setCheckedClasses } from "./class_picker.js";
import { createButton, createElement, setChildren } from "./dom.js";
import { resolveClassName } from "./job_state.js";

export class TagDraft {
  #card;
  #startsEmpty;
  element = createElement("div", { class: "tags", role: "group", "aria-label": "Ticked tags" });

  /** Unless it `startsEmpty`, a draft starts with the item's known tags and its confident predictions. */
  constructor({ startsEmpty }) {
    this.#startsEmpty = startsEmpty;
  }

  /** Returns the ticked tags of `card` as class choices. They stay on the card, so an undo restores them. */
  listChoices(card) {
    const names = this.#startsEmpty ? [] : [...(card.tags ?? []), ...(card.predicted_tags ?? [])];
    card.draft ??= [...new Set(names)].map((name) => ({ name, isGuess: !card.tags?.includes(name) }));
    // A tag may have been renamed or removed since it was ticked.
    card.draft = card.draft
      .map((choice) => (choice.isNewClass ? choice : { ...choice, name: resolveClassName(choice.name) }))
      .filter(
        ({ name }, index, choices) => name && choices.findIndex((other) => other.name === name) === index,
      );
    return card.draft;
  }

  toggleTag(card, choice) {
    const choices = this.listChoices(card);
    const otherChoices = choices.filter(({ name }) => name !== choice.name);
    card.draft = otherChoices.length < choices.length ? otherChoices : [...choices, choice];
    card.isEdited = true;
    this.showCard(this.#card);
  }

  /** `card` may be undefined. */
  showCard(card) {
    this.#card = card;
    const choices = card ? this.listChoices(card) : [];
    setCheckedClasses(choices.map(({ name }) => name));
    const state = JSON.stringify([card?.id, choices]);
    if (state === this.element.dataset.state) return; // a button must outlast a click
    this.element.dataset.state = state;
    const createChip = ({ name, isGuess }) =>
      createButton(isGuess ? `${name}?` : name, () => this.toggleTag(card, { name }), null, {
        class: isGuess ? "chip guessed" : "chip",
        title: isGuess ? "The model’s guess. Click to untick it" : "Click to untick it",
      });
    setChildren(this.element, choices.map(createChip));
  }
}
