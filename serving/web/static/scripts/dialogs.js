// Modal dialogs.

import { createButton, createElement } from "./dom.js";

/** Resolves to the index of the chosen one of `choices`, or to -1 on Escape. Enter chooses index 0. */
export function showDialog(title, body, ...choices) {
  const { promise, resolve } = Promise.withResolvers();
  // The `close` event is asynchronous, and a key pressed before it must already reach the view.
  const closeDialog = (index) => {
    dialog.close();
    dialog.remove();
    resolve(index);
  };
  const handleKeydown = (event) => {
    if (event.key !== "Enter" || event.isComposing) return;
    event.stopPropagation();
    if (event.repeat || event.target.tagName === "INPUT") event.preventDefault();
    if (!event.repeat && event.target.tagName === "INPUT") closeDialog(0);
  };
  const buttons = choices.map((text, index) =>
    createButton(text, () => closeDialog(index), null, { class: index === 0 && "primary" }),
  );
  const dialog = createElement(
    "dialog",
    { "aria-label": title, onkeydown: handleKeydown, onclose: () => closeDialog(-1) },
    createElement("h2", {}, title),
    body,
    createElement("footer", {}, buttons),
  );
  document.body.append(dialog);
  dialog.showModal();
  return promise;
}

/** Resolves to whether the button `actionText` was chosen. */
export const confirmAction = async (title, body, actionText) =>
  (await showDialog(title, body, actionText, "Cancel")) === 0;

/** Resolves to the entered text, or to "" if the dialog is cancelled. */
export async function promptText(title, initialValue, actionText) {
  const input = createElement("input", {
    type: "text",
    value: initialValue,
    "aria-label": title,
    maxlength: 256,
  });
  const confirmation = confirmAction(title, input, actionText);
  input.select();
  return (await confirmation) ? input.value : "";
}
