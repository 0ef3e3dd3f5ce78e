// Serialization of the annotator's inputs. While an undo is pending, the page does not know which image
// comes next, so later inputs are deferred until its response has been applied.

const deferredInputs = [];
let isBlocked = false;

/** Calls `handler(wasDeferred)` in input order. A returned promise defers later inputs until it settles. */
export function runInput(handler) {
  if (isBlocked) deferredInputs.push(handler);
  else callHandler(handler, false);
}

function callHandler(handler, wasDeferred) {
  const result = handler(wasDeferred);
  if (!(result instanceof Promise)) return;
  setBlocked(true);
  result.finally(() => {
    setBlocked(false);
    while (!isBlocked && deferredInputs.length) callHandler(deferredInputs.shift(), true);
  });
}

function setBlocked(value) {
  isBlocked = value;
  document.querySelector("main").ariaBusy = value;
}
