// A line chart of the estimated accuracy against the label count.

import { createElement } from "./dom.js";
import { formatCount, formatPercent } from "./format.js";

const HEIGHT = 240; // in pixels, as are the next two
const MARGIN = { left: 44, right: 20, top: 10, bottom: 40 };
const MIN_TICK_DISTANCE = 36;
const ROUND_COUNTS = [0, 1, 2, 3, 4, 5, 6].flatMap((power) => [1, 2, 5].map((digit) => digit * 10 ** power));

/** `points` are `EstimatePoint`s. The x axis is logarithmic, since the first labels change the most. */
export function createChart(points, width) {
  const [first, last] = [points[0], points.at(-1)];
  const [minCount, maxCount] = [first.label_count, last.label_count];
  const minAccuracy = Math.min(0.9, Math.floor(10 * Math.min(...points.map((point) => point.accuracy))) / 10);
  const [plotWidth, plotHeight] = [width - MARGIN.left - MARGIN.right, HEIGHT - MARGIN.top - MARGIN.bottom];
  const getX = (count) =>
    MARGIN.left + plotWidth * (Math.log(count / minCount) / Math.log(maxCount / minCount) || 0);
  const getY = (accuracy) => MARGIN.top + (plotHeight * (1 - accuracy)) / (1 - minAccuracy);
  const yTicks = [0, 0.25, 0.5, 0.75, 1].map((share) => minAccuracy + share * (1 - minAccuracy));
  const innerTicks = ROUND_COUNTS.filter(
    (count) =>
      getX(count) > getX(minCount) + MIN_TICK_DISTANCE && getX(count) < getX(maxCount) - MIN_TICK_DISTANCE,
  );
  const createText = (x, y, anchor, text) => createElement("text", { x, y, "text-anchor": anchor }, text);
  const summary = `The estimate went from ${first.text} at ${formatCount(minCount)} labels to ${last.text} at ${formatCount(maxCount)}`;
  const coordinates = points.map((point) => `${getX(point.label_count)},${getY(point.accuracy)}`);
  return createElement(
    "svg",
    { class: "chart", viewBox: `0 0 ${width} ${HEIGHT}`, role: "img", "aria-label": summary },
    yTicks.map((tick) =>
      createElement("line", { x1: MARGIN.left, x2: width - MARGIN.right, y1: getY(tick), y2: getY(tick) }),
    ),
    yTicks.map((tick) => createText(MARGIN.left - 8, getY(tick) + 4, "end", formatPercent(tick))),
    [minCount, ...innerTicks, maxCount].map((tick) =>
      createText(getX(tick), HEIGHT - 22, "middle", formatCount(tick)),
    ),
    createText(MARGIN.left + plotWidth / 2, HEIGHT - 4, "middle", "Labels"),
    createElement("polyline", { points: coordinates.join(" ") }),
    createElement("circle", { cx: getX(maxCount), cy: getY(last.accuracy), r: 4.5 }),
  );
}
