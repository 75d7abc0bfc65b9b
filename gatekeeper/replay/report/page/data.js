// The embedded data: an index of every entry in columns, and details in blocks that are decoded when needed.

const VERDICTS = ["allow", "shadow", "ask", "deny"];
const ALLOW = 0;
const decodedBlocks = new Map();
let index;

function decodeElement(id) {
  const text = atob(getElement(id).textContent);
  const bytes = new Uint8Array(text.length);
  for (let offset = 0; offset < text.length; offset++) bytes[offset] = text.charCodeAt(offset);
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"))).json();
}

function loadBlock(id) {
  if (!decodedBlocks.has(id)) decodedBlocks.set(id, decodeElement(id));
  return decodedBlocks.get(id);
}

async function loadIndex() {
  index = await loadBlock("index");
  const { time, kind, sessions } = index;
  index.session = new Uint32Array(kind.length);
  sessions.forEach(({ first, size }, sessionIndex) => index.session.fill(sessionIndex, first, first + size));
  index.sortedRows = Uint32Array.from(kind.keys()).sort((a, b) => time[a] - time[b] || a - b);
  index.changed_rows = new Set(index.changed_rows);
  // Without timestamps, the chart's coordinate is the row's index.
  index.coordinate = index.timed ? time : Array.from(kind.keys());
}

const isDecision = (row) => index.kind[row] < VERDICTS.length;
const getKind = (row) => index.kinds[index.kind[row]];
const getColorClass = (row) => (isDecision(row) ? getKind(row) : getKind(row) === "ranking" ? "accent" : "other");
const getSession = (row) => index.sessions[index.session[row]];
const getTool = (row) => index.tools[index.tool[row]];
const getRules = (row) => index.rule_sets[index.rule_set[row]].map((rule) => index.rules[rule]);

async function loadDetail(row) {
  return (await loadBlock(`block-${Math.floor(row / index.block)}`))[row % index.block];
}

// A decision holds only what changed since the one before it in its session.
async function loadState(row) {
  const state = { known: new Map(), context: [] };
  for (let earlierRow = getSession(row).first; earlierRow <= row; earlierRow++) {
    const { changes = [], context } = await loadDetail(earlierRow);
    state.context = context ?? state.context;
    for (const [kind, name, text] of changes) {
      if (kind === "gone") state.known.delete(name);
      else state.known.set(name, { kind, text });
    }
  }
  return state;
}
