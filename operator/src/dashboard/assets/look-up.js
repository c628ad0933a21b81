// @ts-check
// What has happened to one URL.
import { bind, choose, chosen } from "./address.js";
import { api } from "./api.js";
import { draw, make } from "./draw.js";
import { attemptsTable, byId, cause, pill, url } from "./kit.js";

/** @type {Record<string, string>} */
const SKIPPED_FOR = {
  robots: "robots.txt disallows it.",
  dropped: "It was dropped with “leveret queue drop”.",
  duplicate: "It leads to a page that another task has.",
  login: "It is the login's own page, or a logout link.",
};

export async function showHistory() {
  const asked = chosen("url");
  if (!asked) return draw("history", [make("p", "empty", "Shows a URL's state in this run, and each attempt that failed.")], true);
  const parts = await api(`history?${new URLSearchParams({ url: asked })}`, 10).then(
    (history) => [
      make("h2", "", pill(history.state), " ", url(history.url)),
      history.reason ? make("p", "", SKIPPED_FOR[history.reason] ?? history.reason) : "",
      history.fetched_as ? make("p", "", "It was fetched as ", url(history.fetched_as), ", which redirects to it.") : "",
      attemptsTable(history.attempts),
    ],
    (error) => [make("p", "empty", `It cannot be looked up: ${cause(error)}.`)],
  );
  if (asked === chosen("url")) draw("history", parts);
}

bind("look-up-url", "url", false);
byId("look-up-form").onsubmit = (event) => {
  event.preventDefault();
  choose({ url: /** @type {HTMLInputElement} */ (byId("look-up-url")).value.trim() });
};
