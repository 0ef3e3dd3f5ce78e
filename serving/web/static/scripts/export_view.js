// The Export view: downloads and class directories.

import { postJson, sendRequest } from "./api.js";
import { createButton, createDocumentView, createElement, createPanel, setChildren } from "./dom.js";
import { job } from "./job_state.js";
import { flushOutbox } from "./outbox.js";

const OBJECT_URL_LIFETIME_MS = 60_000;

export function createExportView() {
  const downloads = [
    ["labels.csv", "Labels", "What people have labelled, and nothing that the model guessed."],
    ["results.csv", "Results", "The answer for every image, with its confidence and who gave it."],
    job.multi_label && ["multi-hot.csv", "Results as a multi-hot table", "A column of 0 or 1 for each tag."],
    job.has_regions && ["results.json", "Results as COCO", "The same, as boxes on their images."],
    job.has_regions && [
      "results-by-image.csv",
      "Results by image",
      "Each image with the rarest class that is in it.",
    ],
    job.has_audit && [
      "audited.csv",
      "Results as audited",
      "The same rows. The audit’s bounds are about these.",
    ],
    job.has_audit && ["statement.txt", "The audit’s statement", "Its method, sample, date and bounds."],
    ["classifier.onnx", "Classifier", "One ONNX file that classifies new images without fewpick."],
    ["report.html", "Report", "One page on where the job stands, to send to someone."],
  ];
  const panels = downloads
    .filter(Boolean)
    .map(([fileName, title, description]) =>
      createExportPanel(title, description, `Download ${fileName}`, () => downloadFile(fileName)),
    );
  const sortDescription = "Links to the images, in a new folder beside theirs.";
  panels.push(createExportPanel("Class folders", sortDescription, "Sort into folders", sortImages));
  const body = createElement("div", {}, createElement("div", { class: "downloads" }, panels));
  return { element: createDocumentView("Export", body) };
}

/** `runExport` may resolve to a message, which replaces `description`. */
function createExportPanel(title, description, buttonText, runExport) {
  const status = createElement("p", { class: "muted", role: "status" }, description);
  const button = createButton(buttonText, async () => {
    if (button.ariaDisabled) return;
    button.ariaDisabled = true;
    setChildren(status, "Working…");
    await flushOutbox();
    setChildren(status, (await runExport().catch((error) => `Not done: ${error.message}`)) ?? description);
    button.ariaDisabled = null;
  });
  return createPanel(title, status, button);
}

async function sortImages() {
  return `Sorted into ${(await postJson("sort")).output_directory}`;
}

async function downloadFile(fileName) {
  const href = URL.createObjectURL(await (await sendRequest(`download/${fileName}`)).blob());
  createElement("a", { href, download: `${job.title}-${fileName}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), OBJECT_URL_LIFETIME_MS);
}
