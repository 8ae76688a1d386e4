// Makes elements and updates them in place. A string only ever becomes a text node or an attribute's value.

/** @typedef {Node | string | null | undefined | false} Child */
/** @typedef {Record<string, string | boolean | null | undefined>} Attributes */

/**
 * Makes an element. A `data-key` attribute tells `update` which element of a list this is.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {...(Child | Child[])} children
 */
export function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value === true || typeof value === "string") {
      setAttribute(made, name, value === true ? "" : value);
    }
  }
  made.append(...nodes(children));
  return made;
}

/**
 * Gives `parent` these children. Elements that are already there stay, so focus, selection and scrolling do too.
 * @param {Element} parent
 * @param {...(Child | Child[])} children
 */
export function update(parent, ...children) {
  const focused = document.activeElement;
  updateChildren(parent, nodes(children));
  // An element loses the focus when it is moved.
  if (focused instanceof HTMLElement && focused.isConnected && focused !== document.activeElement) {
    focused.focus({ preventScroll: true });
  }
}

/** @param {(Child | Child[])[]} children */
function nodes(children) {
  return children.flat().flatMap((child) => (child ? [typeof child === "string" ? new Text(child) : child] : []));
}

/**
 * @param {Element} parent
 * @param {Node[]} wanted
 */
function updateChildren(parent, wanted) {
  const present = byIdentity([...parent.childNodes]);
  const next = byIdentity(wanted);
  for (const [identity, node] of present) {
    if (!next.has(identity)) {
      parent.removeChild(node);
    }
  }
  let position = parent.firstChild;
  for (const [identity, model] of next) {
    const node = present.get(identity) ?? model;
    if (node === position) {
      position = position.nextSibling;
    } else {
      parent.insertBefore(node, position);
    }
    if (node !== model) {
      updateNode(node, model);
    }
  }
}

/**
 * Names each node by its tag and key, and by its place among those that have the same.
 * @param {Node[]} siblings
 */
function byIdentity(siblings) {
  /** @type {Map<string, number>} */
  const counts = new Map();
  return new Map(
    siblings.map((node) => {
      const kind = `${node.nodeName} ${node instanceof HTMLElement ? node.dataset.key : ""}`;
      const place = counts.get(kind) ?? 0;
      counts.set(kind, place + 1);
      return [`${place} ${kind}`, node];
    }),
  );
}

/**
 * @param {Node} node
 * @param {Node} model
 */
function updateNode(node, model) {
  if (!(node instanceof HTMLElement && model instanceof HTMLElement)) {
    if (node.nodeValue !== model.nodeValue) {
      node.nodeValue = model.nodeValue;
    }
    return;
  }
  for (const name of node.getAttributeNames().filter((name) => !model.hasAttribute(name))) {
    node.removeAttribute(name);
  }
  for (const { name, value } of model.attributes) {
    if (node.getAttribute(name) !== value) {
      setAttribute(node, name, value);
    }
  }
  updateChildren(node, [...model.childNodes]);
}

/**
 * @param {HTMLElement} target
 * @param {string} name
 * @param {string} value
 */
function setAttribute(target, name, value) {
  // The Content-Security-Policy refuses the attribute, but allows the property.
  if (name === "style") {
    target.style.cssText = value;
  } else {
    target.setAttribute(name, value);
  }
}
