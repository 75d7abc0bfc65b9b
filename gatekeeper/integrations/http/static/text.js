// Builds DOM nodes from text. The page's Content Security Policy forbids parsing markup from a string.

// A counted run, a JSON escape, or a right-to-left word, which is isolated so that it cannot reorder its neighbours.
const TOKEN = /(\\\{'.+?' x \d+\}|(?:\\u[0-9a-f]{4})+|\\.|[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]+(?: [\u0590-\u08ff]+)*)/;
// A whole string, whose counted runs may hold a quote, or else a bracket or separator.
const STRUCTURE = /"(?:\\\{'.+?' x \d+\}|\\.|[^"\\])*"|[[\]{}]|, /g;
const MAX_INLINE_LENGTH = 48;
const MAX_INDENTED_LENGTH = 10000;
const TIME_UNITS = [["day", 86400], ["hour", 3600], ["minute", 60]];

export function createElement(tag, children = [], className = "") {
  const element = Object.assign(document.createElement(tag), className && { className });
  element.append(...[children].flat());
  return element;
}

// Returns the nodes for `json`, as the server escapes it. With `isProse`, a string's quotes are removed.
export function renderJson(json, isProse = false) {
  const text = isProse ? json.replace(/^"(.*)"$/s, "$1") : json;
  return text.split(TOKEN).map((piece, index) => {
    if (index % 2 === 0) return piece;
    if (!piece.startsWith("\\")) return createElement("bdi", piece);
    if (piece === "\\n") return isProse ? "\n" : createElement("span", "\n", "newline");
    if (piece === '\\"' || piece === "\\\\") return isProse ? piece[1] : piece;
    return createElement("mark", piece);
  });
}

// Returns `json` with each entry of a long object or array on its own line.
export function indentJson(json) {
  if (json.length <= MAX_INLINE_LENGTH || json.length > MAX_INDENTED_LENGTH) return json;
  let depth = 0;
  return json.replace(STRUCTURE, (token) => {
    if (token === "{" || token === "[") return ++depth === 1 ? `${token}\n  ` : token;
    if (token === "}" || token === "]") return --depth === 0 ? `\n${token}` : token;
    return token === ", " && depth === 1 ? ",\n  " : token;
  });
}

export function formatLocalTime(seconds) {
  return new Date(seconds * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
}

export function formatRelativeTime(seconds) {
  const difference = seconds - Date.now() / 1000;
  const [unit, length] = TIME_UNITS.find(([, length]) => Math.abs(difference) >= length) ?? ["second", 1];
  return new Intl.RelativeTimeFormat("en").format(Math.round(difference / length), unit);
}
