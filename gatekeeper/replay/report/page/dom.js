// DOM helpers. Text enters the page only through `createElement` and `escapeInvisible`, and never as markup.

const getElement = (id) => document.getElementById(id);
const formatNumber = (value) => value.toLocaleString("en", { maximumFractionDigits: 3 });
const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
const formatTimestamp = (seconds) => {
  const date = new Date(seconds * 1000);
  return Number.isNaN(date.getTime()) ? "" : date.toISOString().slice(0, 19).replace("T", " ");
};

// Characters that would hide, or reorder their neighbours, are escaped.
const escapeInvisible = (text) =>
  String(text).replace(/(?![\n\t])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (character) => {
    const code = character.codePointAt(0).toString(16).padStart(4, "0");
    return code.length > 4 ? `\\u{${code}}` : `\\u${code}`;
  });

// `selector` is a tag with its classes, as in "span.badge.deny".
function createElement(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  return setChildren(element, ...children);
}

function setChildren(element, ...children) {
  const truthyChildren = children.flat(Infinity).filter(Boolean);
  element.replaceChildren(...truthyChildren.map((child) => (child instanceof Node ? child : escapeInvisible(child))));
  return element;
}

function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, escapeInvisible(value));
  return element;
}

function createButton(selector, onclick, ...children) {
  return Object.assign(createElement(`button${selector}`, ...children), { type: "button", onclick });
}

// Each part is [colorClass, amount].
function createSegments(parts, total, dimension) {
  return parts.filter(([, amount]) => amount > 0).map(([colorClass, amount]) => {
    const segment = createElement(`i.${colorClass}`);
    segment.style[dimension] = `max(2px, ${Math.min(100, (100 * amount) / total)}%)`;
    return segment;
  });
}

const createBar = (parts, total) => createElement("span.bar", createSegments(parts, total, "width"));
const createBadge = (colorClass, text) => createElement(`span.badge.${colorClass}`, text);
const createDefinitionList = (entries) =>
  entries.length > 0 && createElement("dl", entries.map(([name, text]) => [createElement("dt", createElement("code", name)), createElement("dd", createElement("pre", text))]));
