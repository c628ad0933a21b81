// @ts-check
// A line chart of the last minutes.

/** @param {string} tag @param {Record<string, string|number>} attributes @param {string} [text] @returns {SVGElement} */
function shape(tag, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.textContent = text;
  return element;
}

/** The next round number, whose half is round too. @param {number} value @returns {number} */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 2)));
  return power * ([2, 3, 4, 6, 8, 10].find((step) => step * power >= Math.max(value, 2)) ?? 10);
}

/** @param {HTMLElement} box @param {[number, number][]} points Each is a time in milliseconds and a value. */
export function drawChart(box, points) {
  const [width, height] = [box.clientWidth, box.clientHeight];
  if (!points.length || !width) return;
  const [left, right, top, bottom] = [40, width - 2, 8, height - 20];
  const end = points[points.length - 1][0];
  const minutes = [1, 2, 5, 10].find((length) => end - points[0][0] <= length * 60000) ?? 15;
  const most = ceiling(Math.max(...points.map(([, value]) => value)));
  /** @type {(time: number) => number} */
  const x = (time) => Math.max(left, right - ((end - time) / (minutes * 60000)) * (right - left));
  /** @type {(value: number) => number} */
  const y = (value) => bottom - (value / most) * (bottom - top);

  const svg = shape("svg", { width, height, role: "img", "aria-label": `Now ${Math.round(points[points.length - 1][1])}` });
  for (const value of [0, most / 2, most]) {
    const label = value.toLocaleString("en", { notation: "compact", maximumFractionDigits: 1 });
    svg.append(shape("line", { x1: left, x2: right, y1: y(value), y2: y(value) }));
    svg.append(shape("text", { x: left - 8, y: y(value) + 4, "text-anchor": "end" }, label));
  }
  const line = points.map(([time, value]) => `${x(time).toFixed(1)},${y(value).toFixed(1)}`).join(" ");
  svg.append(
    shape("polygon", { class: "area", points: `${x(points[0][0])},${bottom} ${line} ${right},${bottom}` }),
    shape("polyline", { class: "curve", points: line }),
    shape("text", { x: left, y: height - 3 }, `${minutes} min ago`),
    shape("text", { x: right, y: height - 3, "text-anchor": "end" }, "now"),
  );
  box.replaceChildren(svg);
}
