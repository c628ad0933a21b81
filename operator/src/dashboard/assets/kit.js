// @ts-check
// What the views share. Text only ever enters the page as text nodes, so crawled words cannot become markup.

/** @typedef {{reason: string, detail: string, attempt: number, at: string}} Attempt */

/** @param {string} id @returns {HTMLElement} */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {string} tag @param {string} className @param {...(Node|string)} children @returns {HTMLElement} */
export function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

/** Shows the text, or hides the element if there is none. @param {string} id @param {string} text */
export function say(id, text) {
  byId(id).textContent = text;
  byId(id).hidden = !text;
}

/** @param {number} value @returns {string} */
export const figure = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 1 ? 2 : value < 100 ? 1 : 0 });

/** @param {number} count @param {string} noun @returns {string} */
export const counted = (count, noun) => `${figure(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} seconds @returns {string} */
export function span(seconds) {
  const [s, m, h, d] = [seconds % 60, (seconds / 60) % 60, (seconds / 3600) % 24, seconds / 86400].map(Math.floor);
  return d ? `${d}d ${h}h` : h ? `${h}h ${m}m` : m ? `${m}m ${s}s` : `${s}s`;
}

/** @param {string} time @returns {string} */
export const when = (time) => new Date(time).toLocaleString("en", { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", hour12: false });

/**
 * @param {[string, string?][]} columns Each is a heading and a class.
 * @param {(Node|string)[][]} rows
 * @param {string} empty What to say when there are no rows.
 * @returns {HTMLElement}
 */
export function table(columns, rows, empty) {
  if (!rows.length) return make("p", "empty", empty);
  const head = make("tr", "", ...columns.map(([heading, kind]) => make("th", kind ?? "", heading)));
  const body = rows.map((row) => make("tr", "", ...row.map((cell, index) => make("td", columns[index][1] ?? "", cell))));
  return make("div", "scroll", make("table", "", head, ...body));
}

/** @param {Attempt[]} attempts @returns {HTMLElement} */
export function attemptsTable(attempts) {
  const rows = attempts.map((one) => [String(one.attempt), when(one.at), one.reason, one.detail]);
  return table([["Attempt"], ["Failed at"], ["Reason"], ["Detail", "wrap"]], rows, "No failed attempt is on record.");
}

/** Calls the dashboard's API, with a body as a POST. @param {string} path @param {object} [body] @returns {Promise<any>} */
export async function api(path, body) {
  const token = sessionStorage.getItem("token");
  const headers = { "Content-Type": "application/json", ...(token ? { Authorization: `Bearer ${token}` } : {}) };
  const response = await fetch(`api/${path}`, { headers, method: body ? "POST" : "GET", body: body && JSON.stringify(body) }).catch(() => {
    throw new Error("The dashboard does not answer. These figures are the last that it gave.");
  });
  if (response.status === 401) {
    if (token) say("login-text", "That token was refused. Try again.");
    /** @type {HTMLDialogElement} */ (byId("login")).showModal();
    throw new Error("");
  }
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/** @param {unknown} error @returns {string} */
export const cause = (error) => (error instanceof Error ? error.message : String(error));
