// @ts-check
// What is in sight lives in the address, as in `#failed?reason=timeout`, so that reload, Back and a shared link work.
import { byId } from "./kit.js";

export const VIEWS = ["overview", "failed", "look-up"];

/** @returns {string} */
export const view = () => VIEWS.find((name) => location.hash.split("?")[0] === `#${name}`) ?? VIEWS[0];

/** @param {string} name @returns {string} */
export const chosen = (name) => new URLSearchParams(location.hash.split("?").slice(1).join("?")).get(name) ?? "";

/** @param {Record<string, string>} change An empty value removes its name. @param {boolean} [isSameStep] Back passes over it. */
export function choose(change, isSameStep = false) {
  const now = Object.fromEntries(new URLSearchParams(location.hash.split("?").slice(1).join("?")));
  const query = String(new URLSearchParams(Object.entries({ ...now, ...change }).filter(([, value]) => value)));
  const hash = `#${view()}${query && "?"}${query}`;
  history[isSameStep || hash === location.hash ? "replaceState" : "pushState"](null, "", hash);
  dispatchEvent(new Event("hashchange"));
}

/** Keeps a text box and a part of the address the same. @param {string} id @param {string} name @param {boolean} [asTyped] */
export function bind(id, name, asTyped = true) {
  const box = /** @type {HTMLInputElement} */ (byId(id));
  const fill = () => { if (box.value.trim() !== chosen(name)) box.value = chosen(name); };
  if (asTyped) box.oninput = () => choose({ [name]: box.value.trim(), from: "" }, chosen(name) !== "");
  addEventListener("hashchange", fill);
  fill();
}
