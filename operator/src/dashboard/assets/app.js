// @ts-check
// Switches between the views, and keeps the one in sight current.
import { api, attemptsTable, byId, cause, figure, make, say } from "./kit.js";
import { showLetters } from "./letters.js";
import { pill, showOverview } from "./overview.js";

const VIEWS = ["overview", "failed", "look-up"];
const login = /** @type {HTMLDialogElement} */ (byId("login"));
let paused = false;

/** @returns {string} */
const view = () => VIEWS.find((name) => location.hash === `#${name}`) ?? VIEWS[0];

/** @param {string} id @returns {string} */
const typed = (id) => /** @type {HTMLInputElement} */ (byId(id)).value.trim();

async function refresh() {
  try {
    /** @type {{status: import("./overview.js").Status, points: import("./overview.js").Point[]}} */
    const { status, points } = await api("status");
    paused = status.paused;
    say("crawl-name", status.name);
    say("failed-badge", status.failed ? figure(status.failed) : "");
    say("pause", paused ? "Resume" : "Pause");
    byId("state").replaceWith(Object.assign(pill(status.state), { id: "state" }));
    if (view() === "overview") showOverview(status, points);
    if (view() === "failed") await showLetters();
    say("trouble", "");
  } catch (error) {
    say("trouble", cause(error));
  }
}

function showView() {
  for (const name of VIEWS) byId(`view-${name}`).hidden = name !== view();
  for (const link of document.querySelectorAll("a")) link.ariaCurrent = link.hash === `#${view()}` ? "page" : null;
  return refresh();
}

byId("pause").onclick = () => api(paused ? "resume" : "pause", {}).then(refresh, (error) => say("trouble", cause(error)));

byId("look-up-form").onsubmit = async (event) => {
  event.preventDefault();
  try {
    const history = await api(`history?${new URLSearchParams({ url: typed("look-up-url") })}`);
    byId("history").replaceChildren(make("h2", "", pill(history.state), " ", make("span", "url", history.url)), attemptsTable(history.attempts));
  } catch (error) {
    byId("history").replaceChildren(make("p", "empty", cause(error)));
  }
};

byId("login-form").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", typed("token"));
  login.close();
  refresh();
};

addEventListener("hashchange", showView);
await showView();
for (;;) {
  await new Promise((done) => setTimeout(done, 1000));
  if (!document.hidden && !login.open) await refresh();
}
