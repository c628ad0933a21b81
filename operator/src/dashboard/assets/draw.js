// @ts-check
// The one way in which the page changes. A view describes what it wants, and only the differences are applied, so
// whatever a person is pressing, reading, selecting or typing in stays where it is.

/** @typedef {Node|string} Child */

/** Changes that wait for a pressed button of the mouse to come up. @type {Map<Element, () => void>} */
const waiting = new Map();
let isPressed = false;

addEventListener("pointerdown", (event) => { isPressed = event.button === 0; }, true);
for (const end of ["pointerup", "pointercancel", "blur"]) {
  // The click comes after these, and must still find its target.
  addEventListener(end, () => setTimeout(() => {
    isPressed = false;
    const changes = [...waiting.values()];
    waiting.clear();
    for (const change of changes) change();
  }));
}

/** Text only ever enters the page through this, with the marks that would reorder it spelt out. @param {Child} child @returns {Node} */
function node(child) {
  if (typeof child !== "string") return child;
  return new Text(child.replace(/[\p{Bidi_Control}\0-\x08\x0b-\x1f\x7f-\x9f]/gu, (mark) => `\\u{${mark.charCodeAt(0).toString(16)}}`));
}

/**
 * @param {string} tag With `svg:` before it, a shape.
 * @param {string|Record<string, string|number|boolean>} attributes Or a class. `data-key` tells siblings apart.
 * @param {...Child} children
 * @returns {Element}
 */
export function make(tag, attributes, ...children) {
  const element = tag.startsWith("svg:") ? document.createElementNS("http://www.w3.org/2000/svg", tag.slice(4)) : document.createElement(tag);
  for (const [name, value] of Object.entries(typeof attributes === "string" ? { class: attributes } : attributes)) {
    if (value !== false) element.setAttribute(name, value === true ? "" : String(value));
  }
  element.append(...children.map(node));
  return element;
}

/** @param {Node} part @returns {boolean} */
function isSelected(part) {
  const selection = getSelection();
  return selection !== null && !selection.isCollapsed && selection.getRangeAt(0).intersectsNode(part);
}

/** @param {Node} part @returns {boolean} */
const isInUse = (part) => part.contains(document.activeElement) || isSelected(part) || (part instanceof HTMLDetailsElement && part.open);

/** @param {Node} part @returns {?string} */
const keyOf = (part) => (part instanceof Element ? part.getAttribute("data-key") : null);

/** @param {Node} old @param {Node} wanted @param {boolean} isAsked */
function update(old, wanted, isAsked) {
  if (!(old instanceof Element && wanted instanceof Element)) {
    if (old.nodeValue !== wanted.nodeValue && (isAsked || !isSelected(old))) old.nodeValue = wanted.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) if (name !== "open" && !wanted.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of wanted.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  updateChildren(old, [...wanted.childNodes], isAsked);
}

/** @param {Element} parent @param {Node[]} wanted @param {boolean} isAsked */
function updateChildren(parent, wanted, isAsked) {
  /** @type {Map<string, ChildNode[]>} */
  const unused = new Map();
  /** @type {(part: Node) => string} */
  const kind = (part) => `${part.nodeName} ${keyOf(part)}`;
  for (const old of parent.childNodes) unused.set(kind(old), [...(unused.get(kind(old)) ?? []), old]);
  const pairs = wanted.map((part) => ({ part, old: unused.get(kind(part))?.shift() }));
  /** @type {Set<Node>} */
  const left = new Set([...unused.values()].flat());
  for (const old of left) {
    // A row that has left the list stays, marked, for as long as it is being read.
    if (!isAsked && old instanceof Element && keyOf(old) && isInUse(old)) old.setAttribute("data-left", "");
    else parent.removeChild(old);
  }
  let next = parent.firstChild;
  for (const { part, old } of pairs) {
    // To move a part would take its focus and its selection, so the others move round it.
    if (old && (old === next || isInUse(old) || (next && left.has(next) && next.nextSibling === old))) next = old.nextSibling;
    else parent.insertBefore(old ?? part, next);
    if (old) update(old, part, isAsked);
  }
}

/**
 * Makes these the children of an element, which is hidden while it has none.
 * @param {string} id
 * @param {Child[]} children
 * @param {boolean} [isAsked] The person has asked for this change, so nothing is spared.
 */
export function draw(id, children, isAsked = false) {
  const parent = /** @type {HTMLElement} */ (document.getElementById(id));
  const change = () => {
    updateChildren(parent, children.filter((child) => child !== "").map(node), isAsked);
    parent.hidden = !parent.firstChild;
  };
  if (isPressed) waiting.set(parent, change);
  else change();
}

/** Handles clicks on every element with this `data-action`, now and later. @param {string} action @param {(data: DOMStringMap) => void} handle */
export function onAction(action, handle) {
  addEventListener("click", (event) => {
    const target = event.target instanceof Element ? event.target.closest(`[data-action="${action}"]`) : null;
    if (target instanceof HTMLElement) handle({ ...target.dataset });
  });
}
