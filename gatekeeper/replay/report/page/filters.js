// The filters and the selection live in the URL's fragment, so that every view has a link.

const FILTERS = ["q", "verdict", "rule", "tool", "remedy", "limit", "session", "during"];
let view = {};

function readView() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  view = Object.fromEntries([...FILTERS, "at"].filter((name) => parameters.has(name)).map((name) => [name, parameters.get(name)]));
}

function buildFragment(requested) {
  return `#${new URLSearchParams(Object.entries(requested).filter(([, value]) => value !== undefined))}`;
}

// An entry is named by its session and its position in it, both from 1.
const getEntryId = (row) => `${index.session[row] + 1}.${row - getSession(row).first + 1}`;

function findRow(name = "") {
  const [sessionNumber, entryNumber] = /^\d+\.\d+$/.test(name) ? name.split(".").map(Number) : [];
  const session = index.sessions[sessionNumber - 1];
  return session && Number.isInteger(entryNumber) && entryNumber >= 1 && entryNumber <= session.size ? session.first + entryNumber - 1 : undefined;
}

async function createPredicates() {
  const predicates = [];
  const requireEqual = (column, requested) => predicates.push((row) => column[row] === requested);
  if (view.session) requireEqual(index.session, Number(view.session) - 1);
  else if (!view.q?.trim()) predicates.push((row) => isDecision(row) || getKind(row) === "ranking");
  if (view.verdict) requireEqual(index.kind, index.kinds.indexOf(view.verdict));
  if (view.tool !== undefined) requireEqual(index.tool, index.tools.indexOf(view.tool));
  if (view.remedy) requireEqual(index.remedy, index.remedies.indexOf(view.remedy));
  if (view.rule) {
    const rule = index.rules.indexOf(view.rule);
    const containsRule = index.rule_sets.map((rules) => rules.includes(rule));
    predicates.push((row) => containsRule[index.rule_set[row]]);
  }
  if (view.limit) {
    const rows = new Set(index.limits.find((limit) => limit.name === view.limit)?.rows);
    predicates.push((row) => rows.has(row));
  }
  if (view.during) {
    const [from, until] = view.during.split("_").map(Number);
    predicates.push((row) => index.coordinate[row] >= from && index.coordinate[row] < until);
  }
  if (view.q?.trim()) predicates.push(await createSearchPredicate(view.q));
  return predicates;
}

async function findMatchingRows() {
  const rows = (await createPredicates()).reduce((remaining, predicate) => remaining.filter(predicate), index.sortedRows);
  return view.session ? rows.sort() : rows;
}
