// @ts-check
// The dead letters: filter them, read their attempts, and retry or discard all that match.
import { api, attemptsTable, byId, cause, counted, figure, make, say, when } from "./kit.js";

/**
 * @typedef {{url: string, reason: string, detail: string, attempts: number, failed_at: ?string, id: ?string}} Letter
 * @typedef {{reason: string, host: string, url: string}} Filter
 * @typedef {{total: number, matched: number, stale: boolean, by_reason: [string, number][],
 *   by_host: [string, number][], letters: Letter[]}} Listing
 */

const PAGE = 50;
/** @type {Filter} */
const filter = { reason: "", host: "", url: "" };
/** The filter and the count that are on the screen, which is what a button acts on. */
let shown = { filter: { ...filter }, matched: 0, text: "" };
let offset = 0;
let latest = 0;
let busy = false;

/** @param {string} id @returns {HTMLButtonElement} */
const button = (id) => /** @type {HTMLButtonElement} */ (byId(id));

/** @param {Partial<Filter>} change */
function choose(change) {
  Object.assign(filter, change);
  offset = 0;
  button("retry").disabled = button("discard").disabled = true;
  say("outcome", "");
  refresh();
}

const refresh = () => showLetters().catch((error) => say("trouble", cause(error)));

/** @param {"reason"|"host"} key @param {[string, number][]} counts @returns {HTMLElement[]} */
function groups(key, counts) {
  if (!counts.length) return [make("p", "empty", "None.")];
  return counts.map(([name, count]) => {
    const group = make("button", "group", make("span", "", name), make("span", "soft", figure(count)));
    group.style.setProperty("--share", `${(100 * count) / counts[0][1]}%`);
    group.setAttribute("aria-pressed", String(filter[key] === name));
    group.title = name;
    group.onclick = () => choose({ [key]: filter[key] === name ? "" : name });
    return group;
  });
}

/** @param {Letter} letter @returns {HTMLElement} */
function row(letter) {
  const note = `${counted(letter.attempts, "attempt")}${letter.failed_at ? `, ${when(letter.failed_at)}` : ""}`;
  const summary = make("summary", "", make("span", "pill bad", letter.reason), make("span", "url", letter.url), make("small", "", note));
  const body = make("div", "", make("p", "", letter.detail));
  const details = make("details", "", summary, body);
  details.addEventListener("toggle", async () => {
    if (!letter.id) return;
    const query = new URLSearchParams({ id: letter.id, url: letter.url });
    body.append(await api(`history?${query}`).then((history) => attemptsTable(history.attempts), cause));
  }, { once: true });
  return details;
}

export async function showLetters() {
  const [asked, number] = [{ ...filter }, ++latest];
  /** @type {Listing} */
  const listing = await api(`failed?${new URLSearchParams({ ...asked, offset: String(offset) })}`);
  if (number !== latest) return;
  if (offset >= listing.matched && offset > 0) return choose({});
  const { matched, total } = listing;
  for (const [id, verb] of [["retry", "Retry"], ["discard", "Discard"]]) {
    button(id).textContent = matched ? `${verb} ${matched === total ? "all " : ""}${figure(matched)}` : verb;
    button(id).disabled = busy || !matched;
  }
  const text = JSON.stringify([asked, offset, listing]);
  const isSameView = JSON.stringify(asked) === JSON.stringify(shown.filter) && shown.text.includes(`},${offset},{`);
  const isUnchanged = text === shown.text;
  shown = { filter: asked, matched, text };
  if (isUnchanged) return;

  say("matched", matched === total ? counted(total, "dead letter") : `${figure(matched)} of ${counted(total, "dead letter")}`);
  say("stale", listing.stale ? "newer ones are being read" : "");
  byId("by-reason").replaceChildren(...groups("reason", listing.by_reason));
  byId("by-host").replaceChildren(...groups("host", listing.by_host));
  byId("chips").replaceChildren(.../** @type {const} */ (["reason", "host"]).filter((key) => asked[key]).map((key) => {
    const chip = make("button", "", `${key}: ${asked[key]} ×`);
    chip.onclick = () => choose({ [key]: "" });
    return chip;
  }));
  // Rows do not move under someone who is reading one.
  if (!(isSameView && matched && document.querySelector("details[open]"))) {
    const empty = make("p", "empty", total ? "No dead letter matches this filter." : "Nothing is waiting for review.");
    byId("letters").replaceChildren(...(matched ? listing.letters.map(row) : [empty]));
  }
  byId("pager").hidden = matched <= PAGE;
  say("page", `${figure(offset + 1)} to ${figure(Math.min(offset + PAGE, matched))}`);
  button("newer").disabled = offset === 0;
  button("older").disabled = offset + PAGE >= matched;
}

/** @param {"retry"|"discard"} action */
function ask(action) {
  const { filter: chosen, matched } = shown;
  const dialog = /** @type {HTMLDialogElement} */ (byId("confirm"));
  const [verb, done, effect] = action === "retry"
    ? ["Retry", "Retried", "They are queued again, with their attempts reset."]
    : ["Discard", "Discarded", "They are removed for good."];
  const parts = Object.entries(chosen).filter(([, value]) => value).map(([key, value]) => `${key} “${value}”`);
  say("confirm-title", `${verb} ${counted(matched, "dead letter")}?`);
  say("confirm-text", `This acts on every dead letter${parts.length ? ` with ${parts.join(" and ")}` : ""}, on all pages. ${effect}`);
  Object.assign(button("confirm-yes"), { textContent: verb, className: action === "retry" ? "primary" : "danger" });
  button("confirm-yes").onclick = async () => {
    dialog.close();
    busy = button("retry").disabled = button("discard").disabled = true;
    say("outcome", "Working…");
    const answer = api(`failed/${action}`, { ...chosen, all: !parts.length });
    say("outcome", await answer.then((result) => `${done} ${counted(result.matched, "dead letter")}.`, cause));
    busy = false;
    byId("letters").replaceChildren();
    shown.text = "";
    refresh();
  };
  dialog.showModal();
}

byId("retry").onclick = () => ask("retry");
byId("discard").onclick = () => ask("discard");
byId("confirm-no").onclick = () => /** @type {HTMLDialogElement} */ (byId("confirm")).close();
byId("search").oninput = (event) => choose({ url: /** @type {HTMLInputElement} */ (event.target).value.trim() });
for (const [id, step] of /** @type {const} */ ([["newer", -PAGE], ["older", PAGE]])) {
  byId(id).onclick = () => {
    offset = Math.max(0, offset + step);
    refresh();
  };
}
