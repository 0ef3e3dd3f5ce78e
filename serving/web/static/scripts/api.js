// HTTP requests to the server. Every URL is relative, so it includes the link's secret.

const PERMANENT_ERROR_STATUSES = [400, 404, 409];
const MAX_KEEPALIVE_LENGTH = 15_000; // browsers limit all pending keepalive bodies to 64 KiB

export class RequestError extends Error {
  /** `isPermanent` is true if a retry of the same request cannot succeed. */
  constructor(message, isPermanent) {
    super(message);
    this.isPermanent = isPermanent;
  }
}

export async function sendRequest(path, options) {
  const response = await fetch(path, options).catch(() => {
    throw new RequestError("fewpick cannot be reached. Is its command still running?", false);
  });
  if (response.ok) return response;
  throw new RequestError(await response.text(), PERMANENT_ERROR_STATUSES.includes(response.status));
}

/** Posts `message` as JSON, and returns the response's JSON. `keepalive` delivers it even if the tab closes. */
export async function postJson(route, message = {}, { keepalive = false } = {}) {
  const body = JSON.stringify(message);
  const response = await sendRequest(`api/${route}`, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body,
    keepalive: keepalive && body.length < MAX_KEEPALIVE_LENGTH,
  });
  return response.json();
}

/** `crypto.randomUUID` is unavailable on a plain HTTP origin other than loopback. */
export const createRandomId = () =>
  Array.from(crypto.getRandomValues(new Uint32Array(3)), (word) => word.toString(36)).join("");
