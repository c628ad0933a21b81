// @ts-check
// What the views share.
import { make } from "./draw.js";

/** @typedef {{reason: string, detail: string, attempt: number, at: string}} Attempt */

/** @param {string} id @returns {HTMLElement} */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {number} value @returns {string} */
export const figure = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 1 ? 2 : value < 100 ? 1 : 0 });

/** @param {number} count @param {string} noun @returns {string} */
export const counted = (count, noun) => `${figure(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} seconds @returns {string} */
export function span(seconds) {
  const [s, m, h, d] = [seconds % 60, (seconds / 60) % 60, (seconds / 3600) % 24, seconds / 86400].map(Math.floor);
  return d ? `${d}d ${h}h` : h ? `${h}h ${m}m` : m ? `${m}m ${s}s` : `${s}s`;
}

/** @param {string|number} time @returns {string} */
export const when = (time) => new Date(time).toLocaleString("en", { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", hour12: false });

/** @type {Record<string, string>} */
const TONES = {
  running: "good", working: "good", finished: "good", done: "good",
  paused: "warn", no_workers: "warn", connecting: "warn", silent: "warn", skipped: "warn", unknown: "warn", finished_with_warnings: "warn",
  output_stalled: "bad", held_up: "bad", failed: "bad", lost: "bad", missing: "bad", not_whole: "bad",
};

/** @param {string} state @returns {Element} */
export const pill = (state) => make("span", `pill ${TONES[state] ?? ""}`, state.replaceAll("_", " "));

/** @param {string} text @returns {Element} */
export const url = (text) => make("span", "url", text);

/**
 * @param {[string, string?][]} columns Each is a heading and a class.
 * @param {[string, ...(Node|string)[]][]} rows Each is a key, and then the cells.
 * @param {string} empty What to say when there are no rows.
 * @returns {Element}
 */
export function table(columns, rows, empty) {
  if (!rows.length) return make("p", "empty", empty);
  const head = make("tr", "", ...columns.map(([heading, kind]) => make("th", kind ?? "", heading)));
  const body = rows.map(([key, ...cells]) => make("tr", { "data-key": key },
    ...cells.map((cell, index) => make("td", { class: columns[index][1] ?? "" }, make("small", "label", columns[index][0]), make("span", "", cell)))));
  return make("div", `table ${columns.length > 3 ? "wide" : ""}`, make("table", "", head, ...body));
}

/** @param {Attempt[]} attempts @returns {Element} */
export function attemptsTable(attempts) {
  return table(
    [["Attempt"], ["Failed at"], ["Reason"], ["Detail", "wrap"]],
    attempts.map((one) => [one.at, String(one.attempt), when(one.at), one.reason, one.detail]),
    "No failed attempt is on record.",
  );
}

/** @param {unknown} error @returns {string} */
export const cause = (error) => (error instanceof Error ? error.message : String(error));
