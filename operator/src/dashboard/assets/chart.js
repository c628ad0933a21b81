// @ts-check
// A line chart of the last minutes, with a gap wherever nothing is known.
import { draw, make } from "./draw.js";
import { byId } from "./kit.js";

/** Points come every second, and on a busy machine every few. */
const GAP = 5000;

/** The next round number, whose half is round too. @param {number} value @returns {number} */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 2)));
  return power * ([2, 3, 4, 6, 8, 10].find((step) => step * power >= Math.max(value, 2)) ?? 10);
}

/** @param {string} id @param {[number, number][]} points Each is a time in milliseconds and a value. @param {number} now */
export function drawChart(id, points, now) {
  const [width, height, em] = [byId(id).clientWidth, byId(id).clientHeight, parseFloat(getComputedStyle(byId(id)).fontSize)];
  if (!points.length || !width) return;
  const [left, right, top, bottom] = [3 * em, width - 2, em / 2, height - 1.5 * em];
  const minutes = [1, 2, 5, 10].find((length) => now - points[0][0] <= length * 60000) ?? 15;
  const most = ceiling(Math.max(...points.map(([, value]) => value)));
  /** @type {(time: number) => string} */
  const x = (time) => Math.max(left, right - ((now - time) / (minutes * 60000)) * (right - left)).toFixed(1);
  /** @type {(value: number) => number} */
  const y = (value) => Math.round(10 * (bottom - (value / most) * (bottom - top))) / 10;

  const grid = [0, most / 2, most].flatMap((value) => [
    make("svg:line", { x1: left, x2: right, y1: y(value), y2: y(value) }),
    make("svg:text", { x: left - em / 2, y: y(value) + em / 4, "text-anchor": "end" }, value.toLocaleString("en", { notation: "compact", maximumFractionDigits: 1 })),
  ]);
  /** @type {[number, number][][]} */
  const stretches = [];
  points.forEach((point, index) => (index && point[0] - points[index - 1][0] <= GAP ? stretches[stretches.length - 1].push(point) : stretches.push([point])));
  const curves = stretches.flatMap((stretch) => {
    const line = stretch.map(([time, value]) => `${x(time)},${y(value)}`).join(" ");
    const area = `${x(stretch[0][0])},${bottom} ${line} ${x(stretch[stretch.length - 1][0])},${bottom}`;
    return [make("svg:polygon", { class: "area", points: area }), make("svg:polyline", { class: "curve", points: line })];
  });
  draw(id, [make("svg:svg", { width, height, role: "img", "aria-label": `Lately ${Math.round(points[points.length - 1][1])}` },
    ...grid,
    ...curves,
    make("svg:text", { x: left, y: height - 3 }, `${minutes} min ago`),
    make("svg:text", { x: right, y: height - 3, "text-anchor": "end" }, "now"),
  )]);
}
