// The form that searches the job by a phrase, or by a picture from the annotator's computer.

import { normalizeLabel } from "./class_names.js";
import { createButton, createElement } from "./dom.js";
import { showError } from "./notifications.js";
import { openRoute } from "./routes.js";

const QUERY_SIDE = 448; // in pixels; twice what the model reads

let uploadedImage = null;

/** Returns the last chosen picture as a base64 JPEG, or null. A URL cannot hold it. */
export const getUploadedImage = () => uploadedImage;

/** Returns a form whose `onSubmit` gets the entered text. */
export function createPhraseForm(label, initialText, actionText, onSubmit, ...extraChildren) {
  const input = createElement("input", {
    type: "search",
    value: initialText,
    placeholder: `${label}…`,
    "aria-label": label,
    maxlength: 256,
    onkeydown: (event) => event.stopPropagation(), // these keys are not the view's shortcuts
  });
  const handleSubmit = (event) => {
    event.preventDefault();
    if (normalizeLabel(input.value)) onSubmit(normalizeLabel(input.value));
  };
  const button = createElement("button", { type: "submit" }, actionText);
  return createElement("form", { class: "phrase", onsubmit: handleSubmit }, input, button, ...extraChildren);
}

export function createSearchForm(phrase) {
  const fileInput = createElement("input", {
    type: "file",
    accept: "image/*",
    hidden: "",
    onchange: () => searchByFile(fileInput.files[0]),
  });
  const search = (text) => openRoute("browse", "search", text);
  const fileButton = createButton("By picture", () => fileInput.click());
  return createPhraseForm("Search by phrase", phrase, "Search", search, fileButton, fileInput);
}

async function searchByFile(file) {
  try {
    const canvas = new OffscreenCanvas(QUERY_SIDE, QUERY_SIDE);
    const context = Object.assign(canvas.getContext("2d"), {
      fillStyle: "white",
      imageSmoothingQuality: "high",
    });
    context.fillRect(0, 0, QUERY_SIDE, QUERY_SIDE);
    context.drawImage(await createImageBitmap(file), 0, 0, QUERY_SIDE, QUERY_SIDE);
    const blob = await canvas.convertToBlob({ type: "image/jpeg", quality: 0.95 });
    uploadedImage = new Uint8Array(await blob.arrayBuffer()).toBase64();
    openRoute("browse", "search");
  } catch {
    showError("search", `This browser cannot read ${file.name} as a picture`, { canDismiss: true });
  }
}
