// Builds and updates the page from nodes, never from markup, so that text from a message stays text.

export const byId = (id) => document.getElementById(id);

export const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const present = (value) => value !== null && value !== undefined && value !== false;

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (present(value)) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...children.flat(Infinity).filter(present));
  return node;
}

/** Give `parent` these children, touching only what differs, so that focus, selection and typing survive. */
export function show(parent, ...children) {
  patchChildren(parent, html("div", {}, children));
}

// A node with a data-key is never reused for another key, so a focused button keeps its meaning.
const identity = (node) => `${node.nodeName} ${node.dataset?.key}`;

function patchChildren(parent, model) {
  const unused = Map.groupBy(parent.childNodes, identity);
  const children = [...model.childNodes].map((wanted) => patch(unused.get(identity(wanted))?.shift(), wanted));
  for (const node of [...unused.values()].flat()) node.remove();
  children.forEach((node, index) => {
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
  });
}

function patch(node, wanted) {
  if (!node) return wanted;
  if (node.isEqualNode(wanted)) return node;
  if (node instanceof Text) {
    node.data = wanted.data;
    return node;
  }
  for (const name of node.getAttributeNames()) {
    // Whether a <details> is open is the reader's choice.
    if (!wanted.hasAttribute(name) && name !== "open") node.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) node.setAttribute(name, value);
  patchChildren(node, wanted);
  return node;
}
