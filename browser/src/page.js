// Runs in each document before the page's own scripts. It watches for the page to come to rest, and acts on it.
(() => {
  'use strict';
  /** In milliseconds. A page that keeps changing is waited for up to HORIZON, and so is a timer. If that sets another
   * and nothing has changed, up to CHAIN. */
  const QUIET = 40, TICK = 10, HORIZON = 2100, HORIZON_ONCE_SHOWN = 300, CHAIN = 6000;
  const [later, cancel, nextFrame, cancelFrame] =
    [setTimeout, clearTimeout, requestAnimationFrame, cancelAnimationFrame].map(own => own.bind(window));
  const now = performance.now.bind(performance), NativePromise = Promise;
  const { Event, MouseEvent, PointerEvent, KeyboardEvent } = window;
  /** @type {Map<number, number>} When each timer is due. */
  const timers = new Map();
  /** @type {Set<number>} */
  const intervals = new Set();
  /** @type {WeakMap<Element, number>} How far each box has been scrolled through. */
  const scrolled = new WeakMap();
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
      if (name === 'setInterval') intervals.add(id);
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

  /** Returns false for an option that is not there. @type {(control: any, text: string) => boolean} */
  function fill(control, text) {
    control.focus();
    if (control instanceof HTMLSelectElement) {
      const option = [...control.options].find(option => [option.text.trim(), option.value].includes(text));
      if (!option) return false;
      control.value = option.value;
    } else if (['checkbox', 'radio'].includes(control.type)) {
      if (!control.checked) control.click();
    } else if ('value' in control) {
      // A framework watches the element's own `value`, and would not take that for typing.
      Reflect.set(Object.getPrototypeOf(control), 'value', text, control);
    } else {
      control.textContent = text;
    }
    const how = { bubbles: true, composed: true, key: text.at(-1) };
    for (const event of [new Event('input', how), new KeyboardEvent('keyup', how), new Event('change', how)]) control.dispatchEvent(event);
    return true;
  }

  /** A copy that has each shadow tree in the place of its host's children, as a reader sees it.
   * @type {(node: any, into: Document) => Node[]} */
  function flattened(node, into) {
    const assigned = node instanceof HTMLSlotElement && node.assignedNodes();
    const children = [...(assigned?.length ? assigned : (shadows.get(node) ?? node.shadowRoot ?? node).childNodes)];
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
      const start = now(), changesAtStart = changes, isShown = () => selector !== null && this.has(selector);
      isShown();
      // What has been scrolled into view hears of it only with a frame.
      let hasFrame = false, calm = 0, since = start, seen = -1;
      nextFrame(() => hasFrame = true);
      return new NativePromise(done => {
        const look = () => {
          const shown = isShown(), activity = shown ? changes : changes + stirs;
          if (activity === seen && hasFrame) calm++; else [calm, since, seen] = [0, now(), activity];
          const isStill = changes === changesAtStart && now() < start + CHAIN;
          const isDue = !shown && [...timers].some(([id, due]) => due < (isStill && !intervals.has(id) ? now() : start) + HORIZON);
          const isQuiet = calm >= 3 && now() - since >= QUIET;
          if (isDue || !isQuiet && now() < start + (shown ? HORIZON_ONCE_SHOWN : HORIZON)) return later(look, TICK);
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
      return Boolean(control) && fill(control, text);
    },

    /** Goes through the page, and each box in it that scrolls by itself, a screen at a time. A thorough pass first lets
     * a throttled listener rest, and starts from the top. @type {(isThorough: boolean) => Promise<void>} */
    async scroll(isThorough) {
      const isBox = (/** @type {Element} */ box) =>
        box.scrollHeight > box.clientHeight + 1 && /auto|scroll/.test(getComputedStyle(box).overflowY);
      const pause = (/** @type {number} */ time) => new NativePromise(done => later(done, time));
      await pause(isThorough ? 300 : 0);
      for (const box of [document.scrollingElement, ...all('*').filter(isBox).slice(0, 5)].filter(Boolean)) {
        const end = box.scrollHeight - box.clientHeight, start = isThorough ? 0 : (scrolled.get(box) ?? 0) - box.clientHeight;
        const step = Math.max(box.clientHeight * 0.9, (end - start) / 60, 1);
        for (let top = start; top < end + step; top += step) {
          box.scrollTo({ top, behavior: 'instant' });
          await NativePromise.race([new NativePromise(nextFrame).then(() => pause(0)), pause(200)]);
        }
        scrolled.set(box, end);
        await pause(isThorough ? 300 : 0);
        (box === document.scrollingElement ? document : box).dispatchEvent(new Event('scroll', { bubbles: true }));
      }
    },

    /**
     * Returns the names of the fields that are still unsent, or says what is missing.
     * @type {(form: string | null, fields: Record<string, string>, unsent: string[]) => string[] | string}
     */
    fillLogin(form, fields, unsent) {
      const isFirst = unsent.length === Object.keys(fields).length, within = form === null ? null : all(form)[0];
      if (within === undefined && isFirst) return '`form` matches nothing on it';
      const controls = all('input, select, textarea').filter(control => within?.contains(control) ?? true);
      const named = (/** @type {string} */ name) => ['name', 'id', 'type', 'autocomplete']
        .flatMap(key => controls.filter(control => control.getAttribute(key) === name))
        .sort((one, other) => Number(isUsable(other)) - Number(isUsable(one)))[0];
      const shown = unsent.filter(name => named(name) && isUsable(named(name))), missing = unsent.find(name => !named(name));
      // A page that asks for the name alone is the first of two.
      const asksForPassword = controls.some(control => control.type === 'password' && isUsable(control));
      const isStep = shown.length > 0 && shown.length < unsent.length && !(isFirst && asksForPassword);
      if (missing && !isStep) return `it has no \`${missing}\`, only [${controls.map(control => control.name || control.id).join(', ')}]`;
      const filled = isStep ? shown : unsent;
      for (const name of filled) fill(lastFilled = named(name), fields[name]);
      lastFilled = filled.map(named).find(control => control.type === 'password') ?? lastFilled;
      return unsent.filter(name => !filled.includes(name));
    },

    /** A button that only might be the one is never clicked, since it might reset the password. Enter is left to try.
     * @type {(named: string | null) => boolean} */
    submitLogin(named) {
      lastFilled?.focus();
      const controls = all(named ?? 'button, input[type=submit], input[type=button], [role=button], form a').filter(isUsable);
      const says = (/** @type {any} */ one) => /^\W*(log ?(in|on)|sign ?in|submit|continue|next|go|ok)\W*$/i.test(one.textContent || one.value || '');
      const own = controls.filter(one => lastFilled?.form && one.form === lastFilled.form && one.type === 'submit');
      const after = controls.filter(one => lastFilled?.compareDocumentPosition(one) & Node.DOCUMENT_POSITION_FOLLOWING);
      const button = named === null ? own.find(says) ?? after.find(says) ?? own[0] ?? (after.length === 1 && after[0]) : controls[0];
      if (button) click(button);
      return Boolean(button);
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
      // A query is sent in its page's encoding, which the markup loses.
      for (const link of document.characterSet === 'UTF-8' ? [] : all('a[href], area[href]')) {
        if (/\?.*[^\0-\x7f]/s.test(link.getAttribute('href'))) link.href = link.href;
      }
      if (shadowRoots.length > 0 || all('*').some(element => element.shadowRoot)) [root] = flattened(root, document.implementation.createHTMLDocument());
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
