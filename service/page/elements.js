// Builds elements and updates them in place. Text only ever enters the page as a text node.

const byId = (id) => document.getElementById(id);

const nodesOf = (children) =>
  [children]
    .flat(Infinity)
    .filter((child) => child != null && child !== false)
    .map((child) => (child instanceof Node ? child : new Text(child)));

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (value != null) element.setAttribute(name, value);
  }
  for (const node of nodesOf(children)) element.append(node);
  return element;
}

const html = (tag, attributes, ...children) =>
  build(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const shownData = new WeakMap();

/** Makes an element's content `render(data)`, keeping focus, selection and scrolling inside it. */
function show(id, data, render = (text) => text) {
  const element = byId(id);
  const text = JSON.stringify(data ?? null);
  if (shownData.get(element) === text) return;
  shownData.set(element, text);
  patchChildren(element, nodesOf(render(data)));
}

/** Reuses each child that has the tag and the `data-key` of a wanted one. */
function patchChildren(parent, wanted) {
  const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;
  const unused = new Map();
  for (const node of [...parent.childNodes].reverse()) {
    if (!unused.has(identity(node))) unused.set(identity(node), []);
    unused.get(identity(node)).push(node);
  }
  const children = wanted.map((model) => {
    const node = unused.get(identity(model))?.pop();
    return node ? patchNode(node, model) : model;
  });
  for (const node of [...unused.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const node of children) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function patchNode(node, model) {
  if (node.isEqualNode(model)) return node;
  if (node instanceof Text) return Object.assign(node, { data: model.data });
  for (const name of node.getAttributeNames()) {
    if (!model.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of model.attributes) {
    if (name === "style") node.style.cssText = value; // the security policy forbids the attribute
    else if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  patchChildren(node, [...model.childNodes]);
  return node;
}

const quiet = (...text) => html("span", { class: "quiet" }, text);
const errorText = (...text) => html("span", { class: "error" }, text);
const pill = (state) => html("span", { class: `pill ${state}` }, state);
const bar = (share, attributes = {}) =>
  html("span", { class: "bar", "--share": Math.min(share, 1), ...attributes });

/** A button that leads to an address. With none it is inert, but unlike `disabled` keeps focus. */
const goButton = (label, text, address) =>
  html("button", { "aria-label": label, "data-go": address, "aria-disabled": !address }, text);
