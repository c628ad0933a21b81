// @ts-check
// The overview: what holds the crawl, its figures, its newest items, and what waits.
import { bind, choose, chosen } from "./address.js";
import { api } from "./api.js";
import { drawChart } from "./chart.js";
import { draw, make, onAction } from "./draw.js";
import { byId, cause, counted, figure, pill, span, table, url, when } from "./kit.js";

/**
 * @typedef {{host: string, backlog: number, rate: ?number, time_left_s: ?number, limited_by: string}} Host
 * @typedef {{id: string, state: string, in_flight: number, fetched: number, failed: number, rate: number,
 *   uptime_s: number, busiest: [string, number][], last_seen?: string}} Worker
 * @typedef {{name: string, run: ?string, state: string, paused: boolean, ready: number, waiting: number,
 *   in_flight: number, fetched: number, skipped: number, failed: number, failed_in_run: number, remaining: number,
 *   rate: number, time_left_s: ?number, bottleneck: ?Host, workers: Worker[], lost_workers: Worker[],
 *   held_by: ?string, waiting_for: string[], warnings: string[], missing: number, missing_dead_letters: number,
 *   fields: Record<string, {tried: number, empty: number}>, pages_without_match: number,
 *   not_followed: Record<string, number>}} Status
 * @typedef {{status: Status, points: {at: number, rate: number, backlog: number}[], at: number, now: number,
 *   newest_items: {url: string, item: Record<string, unknown>}[], causes: [string, string][]}} Answer
 */

/** @type {Record<string, string>} */
const ADVICE = {
  unseeded: "The crawl has no seeds yet. Add some with “leveret enqueue”.",
  no_workers: "Tasks are waiting, and no worker is running. Start one with “leveret worker”.",
  paused: "The crawl is paused. Workers take no tasks until you resume it.",
  settling: "The queues are empty, but the ledger cannot vouch for that, so the crawl waits to be sure.",
};
const [FEW_HOSTS, MOST_HOSTS, ITEMS] = [10, 1000, 5];

/** Requests a second, by host. @type {Map<string, number>} */
let rates = new Map();
/** The run that has tasks waiting. @type {?string} */
let busyRun = null;
// Each look at the patterns hands tasks back to the broker, which counts that against them, so the pause doubles.
const patterns = { due: 0, pause: 4000, run: /** @type {?string} */ (null) };
let hostsDue = 0;

/** @param {Status} status @returns {string} */
export function stateOf(status) {
  if (status.state !== "finished") return status.held_by ? "held_up" : status.state;
  return status.missing + status.missing_dead_letters ? "not_whole" : status.warnings.length ? "finished_with_warnings" : "finished";
}

/** @param {Status} status @returns {Element[]} */
function notices(status) {
  const [slowest, missing] = [status.bottleneck, status.missing + status.missing_dead_letters];
  const pace = slowest ? `${slowest.host} sets the time left: ${counted(slowest.backlog, "task")} at ${figure(slowest.rate ?? 0)} a second, limited by ${slowest.limited_by}.` : "";
  return [
    status.held_by ? ["bad", `The crawl is held up: ${status.held_by}.`] : ["", ADVICE[status.state] ?? pace],
    ["bad", missing ? `The broker has deleted ${counted(missing, "task")}. “leveret audit” says more.` : ""],
    ...status.waiting_for.map((text) => ["bad", `Workers are waiting: ${text}.`]),
    ...status.warnings.map((text) => ["warn", text]),
  ].filter(([, text]) => text).map(([tone, text]) => make("p", `notice ${tone}`, text));
}

/** @param {Status} status @param {boolean} isCurrent @returns {Element[]} */
function tiles(status, isCurrent) {
  const left = status.state === "finished" ? "Done" : status.time_left_s === null ? "–" : span(status.time_left_s);
  return [
    ["Fetched", figure(status.fetched), `${figure(status.skipped)} skipped`],
    ["To go", figure(status.remaining), `${figure(status.ready)} ready, ${figure(status.waiting)} waiting`],
    ["In flight", figure(status.in_flight), `on ${counted(status.workers.length, "worker")}`],
    ["Rate", isCurrent ? figure(status.rate) : "–", "tasks a second"],
    ["Time left", isCurrent ? left : "–", status.run ? `started ${when(status.run)}` : "no run yet"],
    ["Dead letters", figure(status.failed), `${figure(status.failed_in_run)} failed in this run`],
  ].map(([label, value, note]) => make("div", "tile", make("span", "", label), make("b", "", value), make("small", "", note)));
}

/** @param {Answer["newest_items"][number]} sample @returns {Element} */
function item(sample) {
  const fields = Object.entries(sample.item).flatMap(([name, value]) => [
    make("dt", "", name),
    make("dd", "", value === null || value === "" ? make("span", "pill warn", "empty") : typeof value === "string" ? value : JSON.stringify(value)),
  ]);
  return make("div", { class: "item", "data-key": JSON.stringify(sample) }, make("small", "", url(sample.url)), make("dl", "", ...fields));
}

/** @param {Answer} answer @param {number} now By the dashboard's clock. @param {boolean} isCurrent */
export function showOverview({ status, points, newest_items: items, causes }, now, isCurrent) {
  draw("advice", isCurrent ? notices(status) : []);
  draw("tiles", tiles(status, isCurrent));
  drawChart("chart-rate", points.map((point) => [point.at, point.rate]), now);
  drawChart("chart-backlog", points.map((point) => [point.at, point.backlog]), now);
  draw("workers", [table(
    [["Worker", "wrap"], ["State"], ["In flight", "number"], ["Fetched", "number"], ["Failed", "number"], ["A second", "number"], ["Up", "number"]],
    [...status.workers, ...status.lost_workers].map((one) => [
      one.id, one.id, pill(one.state), ...[one.in_flight, one.fetched, one.failed, one.rate].map(figure),
      one.last_seen ? `last seen ${when(one.last_seen)}` : span(one.uptime_s),
    ]),
    "No worker is running.",
  )]);
  const fields = Object.entries(status.fields);
  byId("items-cards").hidden = !fields.length && !items.length && !status.pages_without_match;
  draw("items", items.length ? items.slice(0, ITEMS).map(item) : [make("p", "empty", "No page has given an item yet.")]);
  draw("fields", [
    table(
      [["Field", "wrap"], ["Empty", "number"], ["Share", "number"]],
      fields.map(([name, { tried, empty }]) => [name, name, `${figure(empty)} of ${figure(tried)}`, `${figure((100 * empty) / Math.max(tried, 1))}%`]),
      "No extract rule has counted a field.",
    ),
    status.pages_without_match ? make("p", "empty", `“each” matched nothing on ${counted(status.pages_without_match, "page")}.`) : "",
  ]);
  draw("not-followed", [table(
    [["Cause"], ["Links", "number"], ["Meaning", "wrap"]],
    causes.filter(([name]) => status.not_followed[name]).map(([name, meaning]) => [name, name, figure(status.not_followed[name]), meaning]),
    "No link has been left out.",
  )]);
  rates = new Map();
  for (const [host, rate] of status.workers.flatMap((worker) => worker.busiest)) rates.set(host, (rates.get(host) ?? 0) + rate);
  busyRun = status.remaining ? status.run : null;
}

async function showPatterns() {
  [patterns.due, patterns.pause] = [Date.now() + patterns.pause, 2 * patterns.pause];
  /** @type {(found: {by_pattern: {pattern: string, tasks: number}[], grouped: number, exact: boolean, dropped: number}) => Element[]} */
  const parts = (found) => [
    table(
      [["Pattern", "wrap"], ["Tasks", "number"], ["Share", "number"]],
      found.by_pattern.map((one) => [one.pattern, url(one.pattern), figure(one.tasks), `${Math.floor((100 * one.tasks) / found.grouped)}%`]),
      "Nothing is waiting in the queues.",
    ),
    make("p", "empty", `${found.exact ? "Counted" : "Sampled"} ${when(Date.now())}. ${found.dropped ? `${counted(found.dropped, "other task")} will be skipped as dropped. ` : ""}“leveret queue drop --match REGEX” removes a kind.`),
  ];
  draw("patterns", await api("patterns", 30).then(parts, (error) => [make("p", "empty", `Unknown: ${cause(error)}.`)]));
}

/** @param {boolean} isAsked */
async function showHosts(isAsked) {
  const [find, most] = [chosen("find_host"), Number(chosen("hosts")) || FEW_HOSTS];
  hostsDue = Date.now() + 2500;
  /** @type {(found: {hosts: Host[], total: number}) => (Element|string)[]} */
  const parts = ({ hosts, total }) => [
    table(
      [["Host", "wrap"], ["To go", "number"], ["A second", "number"], ["Time left", "number"], ["Limited by", "wrap"]],
      hosts.map((one) => [one.host, one.host, figure(one.backlog), figure(rates.get(one.host) ?? 0), one.time_left_s === null ? "–" : span(one.time_left_s), one.limited_by]),
      find ? "No host with tasks to go has such a name." : "No host has tasks to go.",
    ),
    hosts.length >= most && total > most
      ? make("div", "pager", `${figure(hosts.length)} of ${counted(total, "host")}`, make("button", { "data-action": "more-hosts", "data-most": most * 10, disabled: most >= MOST_HOSTS }, "More"))
      : "",
  ];
  const children = await api(`hosts?${new URLSearchParams({ find, most: String(most) })}`, 10).then(parts, (error) => [make("p", "empty", `Unknown: ${cause(error)}.`)]);
  if (find === chosen("find_host")) draw("hosts", children, isAsked);
}

/** The parts that cost the services more than the status does. @param {boolean} isAsked */
export async function showWaiting(isAsked) {
  if (patterns.run !== busyRun) Object.assign(patterns, { due: 0, pause: 4000, run: busyRun });
  await Promise.all([(isAsked || Date.now() >= hostsDue) && showHosts(isAsked), Date.now() >= patterns.due && showPatterns()]);
}

onAction("more-hosts", ({ most }) => choose({ hosts: String(most) }));
onAction("look-again", () => {
  patterns.pause /= 2;
  draw("patterns", [make("p", "empty", "Looking…")], true);
  showPatterns();
});
bind("find-host", "find_host");
