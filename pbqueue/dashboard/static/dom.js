// Building elements, and bringing the page up to date in place. Strings only ever become text.

const SVG = "http://www.w3.org/2000/svg";

export const $ = (selector) => document.querySelector(selector);

/** An element, as in h("a.quiet", {href}, "text"). The attributes may be left out. */
export const h = (name, ...rest) => build((tag) => document.createElement(tag), name, rest);
export const svg = (name, ...rest) =>
  build((tag) => document.createElementNS(SVG, tag), name, rest);

const isAbsent = (value) => value === null || value === undefined || value === false;

function build(create, name, rest) {
  const [tag, ...classes] = name.split(".");
  const element = create(tag);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  element.classList.add(...classes);
  for (const [attribute, value] of Object.entries(attributes)) {
    if (!isAbsent(value)) element.setAttribute(attribute, value);
  }
  element.append(...rest.flat(Infinity).filter((child) => !isAbsent(child) && child !== ""));
  return element;
}

/**
 * Make `parent` hold `content`, keeping the nodes that it has, and with them the focus, the
 * selection and the scroll positions. A node with a `data-key` is kept only for the same key,
 * so a focused button never comes to stand for another task.
 */
export function render(parent, ...content) {
  patchChildren(parent, h("div", content));
}

const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

function patchChildren(parent, model) {
  const spare = Map.groupBy(parent.childNodes, identity);
  const wanted = [...model.childNodes].map((fresh) => {
    const old = spare.get(identity(fresh))?.shift();
    return old ? patch(old, fresh) : fresh;
  });
  for (const unused of [...spare.values()].flat()) unused.remove();
  wanted.forEach((node, index) => {
    const there = parent.childNodes[index] ?? null;
    if (there !== node) parent.insertBefore(node, there);
  });
}

function holdsEndOfSelection(text) {
  const { isCollapsed, anchorNode, focusNode } = getSelection();
  return !isCollapsed && (text === anchorNode || text === focusNode);
}

function patch(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data && !holdsEndOfSelection(old)) old.data = fresh.data;
    return old;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  patchChildren(old, fresh);
  return old;
}
