// @ts-check
// Switches between the views, and keeps the state and the view in sight current.
import { VIEWS, view } from "./address.js";
import { api, change } from "./api.js";
import { draw, make, onAction } from "./draw.js";
import { byId, cause, figure, pill, when } from "./kit.js";
import { showLetters } from "./letters.js";
import { showHistory } from "./look-up.js";
import { showOverview, showWaiting, stateOf } from "./overview.js";

/** Figures that are older than this many milliseconds say nothing about now. */
const OLD = 6000;
const login = /** @type {HTMLDialogElement} */ (byId("login"));
/** The last answer, and when it came by this machine's clock. @type {?{answer: import("./overview.js").Answer, came: number}} */
let last = null;
let trouble = "";
let isSteering = false;

function show() {
  const now = last ? last.answer.now + Date.now() - last.came : 0;
  const why = trouble || (last && now - last.answer.at > OLD ? "no newer figures have come" : "");
  const dated = last ? ` These figures are from ${when(Date.now() - (now - last.answer.at))}.` : "";
  draw("trouble", [why && `The state is unknown: ${why}.${dated}`]);
  document.body.classList.toggle("dated", why !== "");
  if (!last) return draw("state", why ? [pill("unknown")] : []);
  const { status } = last.answer;
  const order = status.paused ? "resume" : "pause";
  draw("crawl-name", [status.name]);
  draw("failed-badge", [status.failed ? figure(status.failed) : ""]);
  draw("state", [pill(why ? "unknown" : stateOf(status))]);
  draw("steering", [make("button", { id: "pause", "data-action": "steer", "data-order": order, "aria-disabled": String(isSteering) }, status.paused ? "Resume" : "Pause")]);
  if (view() === "overview") showOverview(last.answer, now, why === "");
}

async function refreshStatus() {
  await api("status", 8).then(
    (answer) => { [last, trouble] = [{ answer, came: Date.now() }, ""]; },
    (error) => { trouble = cause(error); },
  );
  show();
}

/** @param {boolean} isAsked */
async function refreshView(isAsked) {
  if (view() === "overview") await showWaiting(isAsked);
  if (view() === "failed") await showLetters(isAsked);
  if (view() === "look-up") await showHistory();
}

function showView() {
  for (const name of VIEWS) byId(`view-${name}`).hidden = name !== view();
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.getAttribute("href") === `#${view()}` ? "page" : null;
  show();
  refreshView(true);
}

/** @param {() => Promise<void>|void} work */
async function everySecond(work) {
  for (;;) {
    await new Promise((done) => setTimeout(done, 1000));
    if (!document.hidden && !login.open) await work();
  }
}

onAction("steer", async ({ order }) => {
  if (isSteering) return;
  isSteering = true;
  show();
  await change(order === "pause" ? "Pause" : "Resume", () => api(String(order), 15, {}).then(({ paused }) => (paused ? "Paused." : "Resumed.")));
  isSteering = false;
  refreshStatus();
});

byId("login-form").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", /** @type {HTMLInputElement} */ (byId("token")).value.trim());
  login.close();
  refreshStatus();
  showView();
};

addEventListener("hashchange", showView);
document.addEventListener("visibilitychange", refreshStatus);
showView();
refreshStatus();
// Each has its own loop, so that a slow answer holds up nothing else.
everySecond(refreshStatus);
everySecond(() => refreshView(false));
everySecond(show);
