// @ts-check
// Talks to the dashboard. Every request has a deadline, and every change an outcome that stays in sight.
import { draw, make, onAction } from "./draw.js";
import { byId, cause, when } from "./kit.js";

/** The dashboard has said that it did nothing. */
class Refusal extends Error {}

/** @param {string} path @param {number} seconds @param {object} [body] With one, it is a POST. @returns {Promise<any>} */
export async function api(path, seconds, body) {
  const token = sessionStorage.getItem("token");
  const headers = { "Content-Type": "application/json", ...(token ? { Authorization: `Bearer ${token}` } : {}) };
  const request = { headers, method: body ? "POST" : "GET", body: body && JSON.stringify(body), signal: AbortSignal.timeout(seconds * 1000) };
  const { response, text } = await fetch(`api/${path}`, request).then(async (response) => ({ response, text: await response.text() })).catch(() => {
    throw new Error("the dashboard does not answer");
  });
  if (response.status === 401) {
    if (token) draw("login-text", ["That token was refused. Try again."]);
    /** @type {HTMLDialogElement} */ (byId("login")).showModal();
    throw new Refusal("the dashboard needs its token");
  }
  if (response.ok) return JSON.parse(text);
  const said = response.headers.get("content-type")?.startsWith("text/plain") ? text : `a proxy answered ${response.status}`;
  throw response.status < 500 || said.startsWith("nothing was changed") ? new Refusal(said) : new Error(said);
}

/** @type {Map<number, {outcome: string, text: string}>} */
const changes = new Map();
let count = 0;

function showChanges() {
  draw("outcome", [...changes].reverse().map(([number, { outcome, text }]) => make("p", { class: `notice ${outcome}`, "data-key": number },
    make("span", "", text),
    outcome === "pending" ? "" : make("button", { "data-action": "dismiss", "data-number": number, "aria-label": "Dismiss" }, "×"),
  )), true);
}

/**
 * Asks for a change, and shows how that goes.
 * @param {string} what Such as "Discard 5 dead letters".
 * @param {() => Promise<string>} request Gives the sentence for success.
 */
export async function change(what, request) {
  for (const [earlier, { outcome }] of changes) if (outcome === "done") changes.delete(earlier);
  const [number, time] = [++count, when(Date.now())];
  changes.set(number, { outcome: "pending", text: `Pending: ${what}…` });
  showChanges();
  changes.set(number, await request().then(
    (text) => ({ outcome: "done", text: `Done, ${time}. ${text}` }),
    (error) => (error instanceof Refusal
      ? { outcome: "bad", text: `Not done, ${time}: ${what}. The cause: ${cause(error)}.` }
      : { outcome: "warn", text: `Unknown, ${time}: ${what}. It may have happened or not, since ${cause(error)}. Check before you repeat it.` }),
  ));
  showChanges();
}

onAction("dismiss", ({ number }) => {
  changes.delete(Number(number));
  showChanges();
});
