// Runs in each document before the page's own scripts. It watches for the page to come to rest, and acts on it.
(() => {
  'use strict';
  /** In milliseconds. A timer that is due within HORIZON is waited for, and so is a page that keeps changing. */
  const QUIET = 40, TICK = 10, HORIZON = 2100, HORIZON_ONCE_SHOWN = 300;
  const [later, cancel, nextFrame, cancelFrame] =
    [setTimeout, clearTimeout, requestAnimationFrame, cancelAnimationFrame].map(own => own.bind(window));
  const now = performance.now.bind(performance), NativePromise = Promise;
  /** @type {Map<number, number>} When each timer is due. */
  const timers = new Map();
  /** @type {WeakMap<Element, ShadowRoot>} */
  const shadows = new WeakMap();
  /** @type {ShadowRoot[]} */
  const shadowRoots = [];
  /** @type {HTMLInputElement | undefined} */
  let lastFilled;
  let changes = 0, stirs = 0, lastFrame = 0, leftTraces = false, isFinished = false;

  /** @type {(owner: any, name: string, wrapper: (own: Function, self: any, values: any[]) => any) => void} */
  const wrap = (owner, name, wrapper) => {
    if (owner?.[name]) owner[name] = new Proxy(owner[name], { apply: wrapper });
  };

  for (const name of ['setTimeout', 'setInterval']) {
    wrap(window, name, (own, _, [work, delay, ...rest]) => {
      if (isFinished) return 0;
      const due = () => now() + (Number(delay) || 0);
      const id = own((/** @type {any[]} */ ...values) => {
        stirs++;
        if (name === 'setTimeout') timers.delete(id); else timers.set(id, due());
        if (typeof work === 'function') work.apply(window, values); else (0, eval)(work);
      }, delay, ...rest);
      timers.set(id, due());
      return id;
    });
  }
  for (const name of ['clearTimeout', 'clearInterval']) wrap(window, name, (own, _, [id]) => (timers.delete(Number(id)), own(id)));
  wrap(window, 'requestAnimationFrame', (own, _, values) => (stirs++, isFinished ? 0 : lastFrame = own(...values)));
  // React hands its work to itself in messages.
  wrap(MessagePort.prototype, 'postMessage', (own, self, values) => (stirs++, own.apply(self, values)));
  for (const [store, name] of [[IDBFactory, 'open'], [window.CacheStorage, 'open'], [window.StorageManager, 'getDirectory']]) {
    wrap(store?.prototype, name, (own, self, values) => (leftTraces = true, own.apply(self, values)));
  }
  window.print = () => {};

  const observer = new MutationObserver(() => changes++);
  const EVERYTHING = { subtree: true, childList: true, characterData: true, attributes: true };
  observer.observe(document, EVERYTHING);
  wrap(Element.prototype, 'attachShadow', (own, host, values) => {
    const root = own.apply(host, values);
    shadows.set(host, root);
    shadowRoots.push(root);
    observer.observe(root, EVERYTHING);
    return root;
  });

  /** @type {(selector: string) => any[]} */
  function all(selector) {
    if (!/^\s*(\/|\.\/|\.\.|\()/.test(selector)) {
      return [document, ...shadowRoots].flatMap(root => [...root.querySelectorAll(selector)]).filter(one => one.isConnected);
    }
    const found = document.evaluate(selector, document, null, XPathResult.ORDERED_NODE_SNAPSHOT_TYPE);
    return Array.from({ length: found.snapshotLength }, (_, index) => found.snapshotItem(index));
  }

  /** @type {(element: any) => boolean} */
  const isUsable = element => !element.disabled && element.checkVisibility?.({ visibilityProperty: true });

  /** @type {(element: HTMLElement) => void} */
  function click(element) {
    element.scrollIntoView({ block: 'center', behavior: 'instant' });
    const how = { bubbles: true, cancelable: true, composed: true, view: window };
    for (const name of ['pointerdown', 'mousedown', 'pointerup', 'mouseup', 'click']) {
      element.dispatchEvent(new (name.startsWith('pointer') ? PointerEvent : MouseEvent)(name, how));
      if (name === 'mousedown') element.focus?.();
    }
  }

  /** @type {(control: any, text: string) => void} */
  function fill(control, text) {
    control.focus();
    if (control instanceof HTMLSelectElement) {
      control.value = [...control.options].find(option => option.text.trim() === text)?.value ?? text;
    } else if (['checkbox', 'radio'].includes(control.type)) {
      if (!control.checked) control.click();
    } else if ('value' in control) {
      // A framework watches the element's own `value`, and would not take that for typing.
      Reflect.set(Object.getPrototypeOf(control), 'value', text, control);
    } else {
      control.textContent = text;
    }
    for (const name of ['input', 'change']) control.dispatchEvent(new Event(name, { bubbles: true, composed: true }));
  }

  /** A copy that has each shadow tree in the place of its host's children, as a reader sees it.
   * @type {(node: any, into: Document) => Node[]} */
  function flattened(node, into) {
    const assigned = node instanceof HTMLSlotElement && node.assignedNodes();
    const children = [...(assigned?.length ? assigned : (shadows.get(node) ?? node).childNodes)];
    if (assigned) return children.flatMap(child => flattened(child, into));
    const copy = into.importNode(node, false);
    for (const child of children.flatMap(child => flattened(child, into))) copy.appendChild(child);
    return [copy];
  }

  Object.defineProperty(window, '__leveret', { value: Object.freeze({
    /** @type {(selector: string) => boolean} */
    has: selector => all(selector).length > 0,

    /** @type {(selector: string | null) => Promise<{isLoaded: boolean, isShown: boolean}>} */
    rest(selector) {
      const start = now(), isShown = () => selector !== null && this.has(selector);
      isShown();
      // What has been scrolled into view hears of it only with a frame.
      let hasFrame = false, calm = 0, since = start, seen = -1;
      nextFrame(() => hasFrame = true);
      return new NativePromise(done => {
        const look = () => {
          const shown = isShown(), activity = shown ? changes : changes + stirs;
          if (activity === seen && hasFrame) calm++; else [calm, since, seen] = [0, now(), activity];
          const isDue = !shown && [...timers.values()].some(due => due < start + HORIZON);
          const isQuiet = calm >= 3 && now() - since >= QUIET && !isDue;
          if (!isQuiet && now() < start + (shown ? HORIZON_ONCE_SHOWN : HORIZON)) return later(look, TICK);
          done({ isLoaded: document.readyState !== 'loading', isShown: shown });
        };
        look();
      });
    },

    /** Differs once the page has other text or more elements. @type {() => number[]} */
    state() {
      let hash = 0;
      for (const root of [document.documentElement, ...shadowRoots]) {
        const text = root?.textContent ?? '';
        for (let at = 0; at < text.length; at++) hash = hash * 31 + text.charCodeAt(at) | 0;
      }
      return [hash, document.getElementsByTagName('*').length];
    },

    /** @type {(selector: string) => boolean} */
    click(selector) {
      const element = all(selector).find(isUsable);
      if (element) click(element);
      return Boolean(element);
    },

    /** @type {(selector: string, text: string) => boolean} */
    fill(selector, text) {
      const control = all(selector).find(isUsable);
      if (control) fill(control, text);
      return Boolean(control);
    },

    /** The page, and each box in it that scrolls by itself. @type {() => Promise<void>} */
    async scroll() {
      const isBox = (/** @type {Element} */ box) =>
        box.scrollHeight > box.clientHeight + 1 && /auto|scroll/.test(getComputedStyle(box).overflowY);
      const boxes = [document.scrollingElement, ...all('*').filter(isBox)];
      // An observer of the list's end fires again only after that has been out of view.
      for (const share of [0, 1]) {
        for (const box of boxes) box?.scrollTo({ top: box.scrollHeight * share, behavior: 'instant' });
        await new NativePromise(done => (nextFrame(() => later(done)), later(done, 500)));
      }
      // A page that is too short to scroll gets no event otherwise.
      document.dispatchEvent(new Event('scroll', { bubbles: true }));
    },

    /** Says what is missing, if anything is. @type {(form: string | null, fields: Record<string, string>) => string | null} */
    fillLogin(form, fields) {
      const within = form === null ? null : all(form)[0];
      if (within === undefined) return '`form` matches nothing on it';
      const controls = all('input, select, textarea').filter(control => within?.contains(control) ?? true);
      const named = (/** @type {string} */ name) => ['name', 'id', 'type', 'autocomplete']
        .flatMap(key => controls.filter(control => control.getAttribute(key) === name))
        .sort((one, other) => Number(isUsable(other)) - Number(isUsable(one)))[0];
      const missing = Object.keys(fields).find(name => !named(name));
      if (missing) return `it has no \`${missing}\`, only [${controls.map(control => control.name || control.id).join(', ')}]`;
      for (const [name, text] of Object.entries(fields)) fill(lastFilled = named(name), text);
      lastFilled = Object.keys(fields).map(named).find(control => control.type === 'password') ?? lastFilled;
      return null;
    },

    /** With no button to be found, Enter is left to try. @type {() => boolean} */
    submitLogin() {
      lastFilled?.focus();
      for (let around = lastFilled?.form ?? lastFilled?.parentElement; around; around = around.parentElement) {
        const buttons = [...around.querySelectorAll('button, input[type=submit], input[type=button]')].filter(isUsable);
        const button = buttons.find(one => one.form && one.type === 'submit') ?? buttons.at(-1);
        if (button) return click(button), true;
        if (around === lastFilled.form) break;
      }
      return false;
    },

    /** @type {() => void} */
    loadPictures() {
      for (const image of all('img[loading=lazy]')) image.loading = 'eager';
      scrollTo({ top: 0, behavior: 'instant' });
    },

    /** Gives the markup, and leaves the tab as the next page must find it.
     * @type {(most: number) => {url: string, html: string | null, leftTraces: boolean}} */
    finish(most) {
      let root = document.documentElement;
      if (root && shadowRoots.length > 0) [root] = flattened(root, document.implementation.createHTMLDocument());
      const html = (document.doctype ? '<!DOCTYPE html>' : '') + (root?.outerHTML ?? ''), url = location.href;
      isFinished = true;
      for (const id of timers.keys()) cancel(id);
      cancelFrame(lastFrame);
      try {
        // This also takes every listener away, so nothing runs when the page is left.
        document.open();
        document.close();
        window.name = '';
        localStorage.clear();
        sessionStorage.clear();
      } catch {
        leftTraces = true;
      }
      return { url, html: html.length > most ? null : html.toWellFormed(), leftTraces };
    },
  }) });
})();
