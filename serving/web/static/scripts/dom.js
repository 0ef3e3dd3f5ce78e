// Element construction. Every string becomes a text node, so no file name or label can inject markup.

const SVG_TAGS = new Set(["svg", "line", "text", "polyline", "circle"]);

export const findElement = (selector) => document.querySelector(selector);

/** An attribute whose name starts with "on" is an event listener. A false or undefined one is omitted. */
export function createElement(tag, attributes = {}, ...children) {
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value !== undefined) element.setAttribute(name, value);
  }
  setChildren(element, ...children);
  return element;
}

/** Flattens `children` by one level, and omits falsy ones other than 0. */
export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat().filter((child) => child || child === 0));
}

/** The button blurs itself after a click, so that Enter and Space remain the view's shortcuts. */
export function createButton(text, onActivate, shortcut, attributes = {}) {
  const handleClick = (event) => {
    if (event.detail) event.currentTarget.blur();
    onActivate(event);
  };
  return createElement(
    "button",
    { type: "button", onclick: handleClick, ...attributes },
    text,
    shortcut && createElement("kbd", { "aria-hidden": "true" }, shortcut),
  );
}

/** `options` are [value, text] pairs. */
export function createSelect(label, options, selectedValue, onChange = () => {}) {
  const element = createElement(
    "select",
    { "aria-label": label, onchange: () => onChange(element.value) },
    options.map(([value, text]) => createElement("option", { value }, text)),
  );
  element.value = selectedValue;
  return element;
}

export function createTable(header, rows) {
  const createRow = (tag, cells) =>
    createElement(
      "tr",
      {},
      cells.map((cell) => createElement(tag, {}, cell)),
    );
  return createElement(
    "table",
    {},
    createElement("thead", {}, createRow("th", header)),
    createElement(
      "tbody",
      {},
      rows.map((cells) => createRow("td", cells)),
    ),
  );
}

/** `share` is an accuracy, which the adjacent text must give too. */
export const createMeter = (share) =>
  createElement("meter", { value: share, low: 0.7, high: 0.9, optimum: 1, "aria-hidden": "true" });

export const createToolbar = (...children) => createElement("div", { class: "bar" }, ...children);

export const createPanel = (title, ...children) =>
  createElement("section", { class: "panel" }, createElement("h2", {}, title), ...children);

export const createViewElement = (name, ...children) =>
  createElement("section", { class: "view", "aria-label": name, tabindex: -1 }, ...children);

/** Returns the element of a view that scrolls like a document. */
export function createDocumentView(name, body) {
  const element = createViewElement(name, body);
  element.classList.add("document");
  return element;
}

/** Discards all but the first click of a double click, which would act on an image that nobody has seen. */
export function ignoreRepeatedClicks() {
  const handleClick = (event) => {
    if (event.detail < 2 || event.target.closest("input, [data-repeatable]")) return;
    event.preventDefault();
    event.stopPropagation();
    if (document.activeElement.matches("main .bar button, .guess")) document.activeElement.blur();
  };
  addEventListener("click", handleClick, { capture: true });
}
