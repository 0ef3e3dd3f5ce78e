// The URL fragment, which holds the open view's name and its arguments.

export const formatRoute = (...segments) => `#${segments.map(encodeURIComponent).join("/")}`;

/** Unlike `decodeURIComponent`, `URLSearchParams` accepts a malformed escape. */
export const parseRoute = () =>
  location.hash
    .slice(1)
    .split("/")
    .map((segment) => new URLSearchParams(`segment=${segment}`).get("segment"));

/** Changes the fragment without reopening the view. */
export const replaceRoute = (...segments) => history.replaceState(null, "", formatRoute(...segments));

/** Opens the view at `segments`, even if the fragment already names it. */
export function openRoute(...segments) {
  replaceRoute(...segments);
  dispatchEvent(new HashChangeEvent("hashchange"));
}
