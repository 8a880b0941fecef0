// Makes elements. Text only ever becomes a text node, so nothing that a user sent can become markup.

const SVG = "http://www.w3.org/2000/svg";

/** Escapes the characters that would hide or reorder the text around them. */
const printable = (text) => text.replace(/\p{C}/gu, (letter) => `\\u${letter.codePointAt(0).toString(16).padStart(4, "0")}`);
const nodesOf = (children) =>
  children.flat(Infinity).filter(Boolean).map((child) => (child instanceof Node ? child : new Text(printable(child))));

export const byId = (id) => document.getElementById(id);

/** `name` is a tag and its classes, as in "td.faint". */
export function el(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...nodesOf(children));
  return element;
}

export function svg(tag, attributes, ...children) {
  const element = document.createElementNS(SVG, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...nodesOf(children));
  return element;
}

/** Changes only what differs, so that a refresh keeps the reader's selection, focus and scrolling. */
export function fill(parent, ...children) {
  const [before, after] = [[...parent.childNodes], nodesOf(children)];
  before.slice(after.length).forEach((node) => node.remove());
  after.forEach((node, index) => {
    const old = before[index];
    if (!old) parent.append(node);
    else if (old instanceof Element && old.cloneNode().isEqualNode(node.cloneNode())) fill(old, ...node.childNodes);
    else if (!old.isEqualNode(node)) old.replaceWith(node);
  });
}

/** Shows what is in backticks as code. Use it only on the sentences that pctr writes. */
export const prose = (text) => text.split("`").map((part, index) => (index % 2 ? el("code", part) : part));

/** A cell is its content, or a finished `td` or `th`. The first of each row heads it. */
export function table(titles, rows) {
  const cell = (tag, content) => (content instanceof HTMLTableCellElement ? content : el(tag, content));
  const head = el("tr", titles.map((title) => cell("th", title)));
  const body = rows.map((row) => el("tr", row.map((content, index) => cell(index ? "td" : "th", content))));
  return el("table", el("thead", head), el("tbody", body));
}

export const fact = (title, ...value) => el("div", el("dt", title), el("dd", value));
export const keyed = (colour, name) => el("span.keyed", el(`i.${colour}`), el("bdi", name));
export const tag = (tone, text) => el(`span.tag.${tone}`, text);

export function bar(parts) {
  const piece = ([colour, share]) => {
    const element = el(`i.${colour}`);
    element.style.flexGrow = share;
    return element;
  };
  return el("span.bar", parts.filter(([, share]) => share > 0).map(piece));
}
