// @ts-check
// The dead letters: filter them, read their attempts, and retry or discard those that were counted.
import { bind, choose, chosen, view } from "./address.js";
import { api, change } from "./api.js";
import { draw, make, onAction } from "./draw.js";
import { attemptsTable, byId, cause, counted, figure, url, when } from "./kit.js";

/**
 * @typedef {{url: string, readable: string, place: string, reason: string, detail: string, attempts: number,
 *   failed_at: ?string, id: ?string}} Letter
 * @typedef {{total: number, matched: number, stale: boolean, as_of: number, by_reason: [string, number][],
 *   by_host: [string, number][], by_run: [string, number][], hosts: number, offset: number, newer: ?string,
 *   older: ?string, letters: Letter[]}} Listing
 * @typedef {Record<string, string>} Filter
 */

const FILTERS = ["reason", "host", "run", "url"];
/** The attempts of the rows that are open, by their places. @type {Map<string, import("./kit.js").Attempt[]|string>} */
const attempts = new Map();
/** What is in sight, and the address that it belongs to. @type {?{listing: Listing, filter: Filter, hash: string}} */
let shown = null;
let latest = 0;
let isChanging = false;
let isOwed = false;

/** @param {string} key @param {[string, number][]} counts @param {Filter} filter @returns {Element[]} */
function groups(key, counts, filter) {
  if (!counts.length) return [make("p", "empty", "None.")];
  const most = Math.max(...counts.map(([, count]) => count));
  return counts.map(([name, count]) => make(
    "button",
    { class: "group", title: name, "aria-pressed": String(filter[key] === name), "data-key": name, "data-action": "choose", "data-name": key, "data-value": filter[key] === name ? "" : name },
    make("progress", { value: count, max: most, "aria-hidden": "true" }),
    make("span", "", key === "run" ? when(name) : name),
    make("span", "soft", figure(count)),
  ));
}

/** @param {Letter} letter @returns {Element} */
function row(letter) {
  const note = `${counted(letter.attempts, "attempt")}${letter.failed_at ? `, ${when(letter.failed_at)}` : ""}`;
  const known = attempts.get(letter.place) ?? "";
  return make("details", { "data-key": letter.place },
    make("summary", "", make("span", "pill bad", letter.reason), url(letter.readable), make("small", "", note)),
    make("div", "", make("p", "", letter.detail), typeof known === "string" ? known : attemptsTable(known)),
  );
}

/** @param {boolean} isAsked */
function show(isAsked) {
  if (!shown) return;
  const { listing, filter, hash } = shown;
  const { matched, total, offset, letters } = listing;
  // A button carries all that it acts on, so that it can never differ from the count that it shows.
  const confirmed = { "data-action": "confirm", "data-filter": JSON.stringify(filter), "data-count": matched, "data-as-of": listing.as_of };
  draw("actions", [["retry", "Retry", "primary"], ["discard", "Discard", "danger"]].map(([id, verb, kind]) => make(
    "button",
    { id, class: kind, disabled: isChanging || !matched || hash !== location.hash, "data-verb": verb, ...confirmed },
    matched ? `${verb} ${matched === total ? "all " : ""}${figure(matched)}` : verb,
  )), true);
  draw("matched", [matched === total ? counted(total, "dead letter") : `${figure(matched)} of ${counted(total, "dead letter")}`], isAsked);
  draw("by-reason", groups("reason", listing.by_reason, filter), isAsked);
  draw("by-run", groups("run", listing.by_run, filter), isAsked);
  const others = listing.hosts - listing.by_host.length;
  draw("by-host", [...groups("host", listing.by_host, filter), others ? make("p", "empty", `Type a part of a name for ${counted(others, "other host")}.`) : ""], isAsked);
  /** @type {(name: string, value: ?string, text: string) => Element} */
  const chooser = (name, value, text) => make("button", { "data-action": "choose", "data-name": name, "data-value": value ?? "", disabled: value === null }, text);
  draw("chips", ["reason", "host", "run"].filter((key) => filter[key]).map((key) => chooser(key, "", `${key}: ${filter[key]} ×`)));
  const empty = matched ? "There are no older ones." : total ? "No dead letter matches this filter." : "Nothing is waiting for review.";
  draw("letters", letters.length ? letters.map(row) : [make("p", "empty", empty)], isAsked);
  const range = make("span", { id: "page" }, letters.length ? `${figure(offset + 1)} to ${figure(offset + letters.length)}` : "");
  draw("pager", listing.newer === null && listing.older === null ? [] : [chooser("from", listing.newer, "Newer"), range, chooser("from", listing.older, "Older")]);
}

/** @param {boolean} isAsked The filter or the page has changed, or letters were removed. */
export async function showLetters(isAsked) {
  const [filter, hash, number] = [Object.fromEntries(FILTERS.map((key) => [key, chosen(key)])), location.hash, ++latest];
  isOwed ||= isAsked;
  if (isAsked) show(false);
  try {
    /** @type {Listing} */
    const listing = await api(`failed?${new URLSearchParams({ ...filter, from: chosen("from"), find_host: chosen("find_host") })}`, 30);
    if (number !== latest || view() !== "failed") return;
    shown = { listing, filter, hash };
    draw("stale", [listing.stale ? "newer ones are being read" : ""]);
    show(isOwed);
    isOwed = false;
  } catch (error) {
    if (number === latest) draw("stale", [`${shown ? "out of date" : "unknown"}: ${cause(error)}`]);
  }
}

byId("letters").addEventListener("toggle", async ({ target }) => {
  if (!(target instanceof HTMLDetailsElement)) return;
  const place = target.dataset.key ?? "";
  const letter = shown?.listing.letters.find((one) => one.place === place);
  attempts.delete(place);
  if (!target.open || !letter?.id) return;
  attempts.set(place, await api(`history?${new URLSearchParams({ id: letter.id, url: letter.url })}`, 10).then((history) => history.attempts, cause));
  show(false);
}, true);

onAction("choose", ({ name, value }) => choose({ from: "", [String(name)]: String(value) }));

onAction("confirm", (data) => {
  const [verb, count, isRetry] = [String(data.verb), Number(data.count), data.verb === "Retry"];
  /** @type {Filter} */
  const filter = JSON.parse(String(data.filter));
  const parts = Object.entries(filter).filter(([, value]) => value).map(([key, value]) => `${key} “${value}”`);
  const [dialog, what] = [/** @type {HTMLDialogElement} */ (byId("confirm")), `${verb} ${counted(count, "dead letter")}`];
  const effect = isRetry ? "They are queued again, with their attempts reset." : "They are removed for good.";
  draw("confirm-title", [`${what}?`], true);
  draw("confirm-text", [`This acts on those that were counted${parts.length ? ` with ${parts.join(" and ")}` : ""}, on all pages, and on none that arrive later. ${effect}`], true);
  Object.assign(byId("confirm-yes"), { textContent: verb, className: isRetry ? "primary" : "danger" });
  byId("confirm-yes").onclick = async () => {
    dialog.close();
    isChanging = true;
    show(false);
    await change(what, async () => {
      const { matched } = await api(`failed/${verb.toLowerCase()}`, 60 + count / 500, { ...filter, all: !parts.length, as_of: Number(data.asOf) });
      const rest = matched < count ? ` The other ${figure(count - matched)} had gone already, or the dashboard has been restarted since they were listed.` : "";
      return `${isRetry ? "Retried" : "Discarded"} ${counted(matched, "dead letter")}.${rest}`;
    });
    isChanging = false;
    showLetters(true);
  };
  dialog.showModal();
});

byId("confirm-no").onclick = () => /** @type {HTMLDialogElement} */ (byId("confirm")).close();
bind("search", "url");
bind("find-failed-host", "find_host");
