// @ts-check
// The overview: figures, charts, workers and hosts.
import { drawChart } from "./chart.js";
import { byId, counted, figure, make, say, span, table, when } from "./kit.js";

/**
 * @typedef {{host: string, backlog: number, rate: ?number, time_left_s: ?number, limited_by: string, throttled: boolean}} Host
 * @typedef {{id: string, state: string, in_flight: number, fetched: number, failed: number, rate: number,
 *   uptime_s: number, busiest: [string, number][]}} Worker
 * @typedef {{name: string, run: ?string, state: string, paused: boolean, ready: number, waiting: number,
 *   in_flight: number, fetched: number, skipped: number, failed: number, failed_in_run: number, remaining: number,
 *   rate: number, time_left_s: ?number, bottleneck: ?Host, hosts: Host[], workers: Worker[],
 *   fields: Record<string, {tried: number, empty: number}>}} Status
 * @typedef {{at: number, rate: number, backlog: number}} Point
 */

/** @type {Record<string, string>} */
const TONES = { running: "good", working: "good", finished: "good", done: "good", paused: "warn", no_workers: "warn", connecting: "warn", output_stalled: "bad", failed: "bad" };

/** @type {Record<string, string>} */
const ADVICE = {
  unseeded: "The crawl has no seeds yet. Add some with “leveret enqueue”.",
  no_workers: "Tasks are waiting, and no worker is running. Start one with “leveret worker”.",
  paused: "The crawl is paused. Workers take no tasks until you resume it.",
  settling: "The queues are empty, but the ledger cannot vouch for that, so the crawl waits to be sure.",
};

/** @param {string} state @returns {HTMLElement} */
export const pill = (state) => make("span", `pill ${TONES[state] ?? ""}`, state.replaceAll("_", " "));

/** @param {Status} status @returns {HTMLElement[]} */
function tiles(status) {
  const left = status.state === "finished" ? "Done" : status.time_left_s === null ? "–" : span(status.time_left_s);
  return [
    ["Fetched", figure(status.fetched), `${figure(status.skipped)} skipped`],
    ["To go", figure(status.remaining), `${figure(status.ready)} ready, ${figure(status.waiting)} waiting`],
    ["In flight", figure(status.in_flight), `on ${counted(status.workers.length, "worker")}`],
    ["Rate", figure(status.rate), "tasks a second"],
    ["Time left", left, status.run ? `started ${when(status.run)}` : "no run yet"],
    ["Dead letters", figure(status.failed), `${figure(status.failed_in_run)} failed in this run`],
  ].map(([label, value, note]) => make("div", "tile", make("span", "", label), make("b", "", value), make("small", "", note)));
}

/** @param {Worker[]} workers @returns {[string, number][]} */
function busiest(workers) {
  /** @type {Map<string, number>} */
  const rates = new Map();
  for (const [host, rate] of workers.flatMap((worker) => worker.busiest)) rates.set(host, (rates.get(host) ?? 0) + rate);
  return [...rates].sort((a, b) => b[1] - a[1]).slice(0, 8);
}

/** @param {Status} status @param {Point[]} points */
export function showOverview(status, points) {
  const slowest = status.bottleneck;
  const holdUp = slowest ? `${slowest.host} sets the time left: ${counted(slowest.backlog, "task")} at ${figure(slowest.rate ?? 0)} a second, limited by ${slowest.limited_by}.` : "";
  say("advice", ADVICE[status.state] ?? holdUp);
  byId("tiles").replaceChildren(...tiles(status));
  drawChart(byId("chart-rate"), points.map((point) => [point.at, point.rate]));
  drawChart(byId("chart-backlog"), points.map((point) => [point.at, point.backlog]));

  byId("workers").replaceChildren(table(
    [["Worker"], ["State"], ["In flight", "number"], ["Fetched", "number"], ["Failed", "number"], ["A second", "number"], ["Up", "number"]],
    status.workers.map((one) => [one.id, pill(one.state), ...[one.in_flight, one.fetched, one.failed, one.rate].map(figure), span(one.uptime_s)]),
    "No worker is running.",
  ));
  const backlogs = new Map(status.hosts.map((host) => [host.host, figure(host.backlog)]));
  byId("busiest").replaceChildren(table(
    [["Host", "wrap"], ["Requests a second", "number"], ["To go", "number"]],
    busiest(status.workers).map(([host, rate]) => [host, figure(rate), backlogs.get(host) ?? "–"]),
    "No requests in the last few seconds.",
  ));
  byId("throttled").replaceChildren(table(
    [["Host", "wrap"], ["To go", "number"], ["Time left", "number"], ["Limited by", "wrap"]],
    status.hosts.filter((host) => host.throttled).sort((a, b) => (b.time_left_s ?? 0) - (a.time_left_s ?? 0)).slice(0, 8)
      .map((host) => [host.host, figure(host.backlog), host.time_left_s === null ? "–" : span(host.time_left_s), host.limited_by]),
    "No host is holding tasks up.",
  ));
  const fields = Object.entries(status.fields);
  byId("fields-card").hidden = !fields.length;
  byId("fields").replaceChildren(table(
    [["Field", "wrap"], ["Empty", "number"], ["Of", "number"], ["Share", "number"]],
    fields.map(([name, { tried, empty }]) => [name, figure(empty), figure(tried), `${figure((100 * empty) / Math.max(tried, 1))}%`]),
    "",
  ));
}
