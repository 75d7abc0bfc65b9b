// Renders the details of the selected entry.

const TIMELINE_RADIUS = 30;
const MAX_EXPANDED_VALUES = 4;
const REMEDIES = {
  none: "Nothing will help.",
  arguments: "Call it with other arguments.",
  wait: "Waiting will settle it.",
  steps: "Make these calls first.",
  user: "Ask the user.",
  approval: "A person must approve it.",
};
const STATES = { false: "does not hold", unlearnt: "not known yet", unknown: "in doubt", error: "error" };
const SCORES = [["g", "G  cost", "accent"], ["h", "H  distance", "shadow"], ["r", "R  risk", "deny"]];

const createSection = (title, ...children) => children.flat().some(Boolean) && createElement("section", createElement("h3", title), children);
const createLink = (row, classSelector, ...children) => setAttributes(createElement(`a${classSelector}`, ...children), { href: buildFragment({ ...view, at: getEntryId(row) }) });

function createTimeline(row) {
  const { first, size } = getSession(row);
  const steps = [];
  for (let entryRow = Math.max(first, row - TIMELINE_RADIUS); entryRow < Math.min(first + size, row + TIMELINE_RADIUS); entryRow++) {
    steps.push(setAttributes(createLink(entryRow, `.step.${getColorClass(entryRow)}`), { title: `${getKind(entryRow)} ${getTool(entryRow)}`, "aria-current": entryRow === row, tabindex: -1 }));
  }
  return createElement("nav.timeline", steps, createButton("", toggleTimeline, view.session ? "All sessions" : "Session timeline"));
}

function createHeading(row, title, ...subtitleParts) {
  const session = getSession(row);
  const subtitle = [session.label, session.file !== session.label && session.file, ...subtitleParts].filter(Boolean).join(" · ");
  return [createElement("h2", createBadge(getColorClass(row), getKind(row)), title), createElement("p.muted", subtitle, " · ", createLink(row, "", "link")), createTimeline(row)];
}

function createReasonCard(reason, checks) {
  const check = checks.find((candidate) => candidate.rule === reason.rule);
  const colorClass = reason.verdict === "ask" ? "ask" : "deny";
  return createElement(
    `div.card.${colorClass}`,
    createElement("div", createBadge(colorClass, STATES[reason.state] ?? "blocks"), createElement("b", reason.rule), " ", createElement("span.muted", reason.message)),
    reason.conditions.map(([text, values]) => [createElement("div", createElement("code", `✗ ${text}`)), createDefinitionList(values)]),
    check && createElement("details", createElement("summary.muted", "The whole rule"), createElement("code", check.text), createDefinitionList(check.values)),
  );
}

function createCheckCard({ rule, result, text, values }) {
  const colorClass = result === "holds" ? "pass" : "unknown";
  return createElement(`div.card.${colorClass}`, createElement("div", createBadge(colorClass, result), createElement("b", rule)), createElement("code", text),
    values.length > MAX_EXPANDED_VALUES
      ? createElement("details", createElement("summary.muted", formatCount(values.length, "value")), createDefinitionList(values))
      : createDefinitionList(values));
}

// Returns a graph from a value's sources to the argument of the call in `row`.
function createOriginGraph(row, { argument, value, sources }) {
  const sourceNodes = sources.map(({ tool, field, labels, trusted, index: entryIndex }) => {
    const name = createElement("code", createElement("b", tool ? `Result of ${tool}` : "A user message"));
    return createElement(
      `div.node.${trusted ? "allow" : "deny"}`,
      tool && entryIndex !== null ? createLink(getSession(row).first + entryIndex, "", name) : name,
      field && createElement("code", field),
      createElement("span.muted", [...(trusted ? ["trusted"] : []), ...labels].join(", ")),
    );
  });
  if (!sources.length) sourceNodes.push(createElement("div.node.ask", "In no user message or result"));
  const nodes = [...sourceNodes, createElement("div.node.accent", createElement("code", value)), createElement("div.node", createElement("code", createElement("b", getTool(row)), ` ${argument}`))];
  return layOutGraph(nodes, [...sourceNodes.map(() => []), [...sourceNodes.keys()], [sourceNodes.length]]);
}

function createRemedySection(row, remedy) {
  const allowedOffset = index.allowed_after[row];
  return createSection(
    "Remedy",
    createElement("p", createElement("b", REMEDIES[remedy.kind] ?? remedy.kind), " ", remedy.notes.join(" "), " ", allowedOffset > 0 && createLink(row + allowedOffset, "", index.changed_rows.has(row) ? "A changed call was allowed." : "It was later allowed.")),
    remedy.steps.length > 0 && createStepGraph(remedy.steps, `${getTool(row)} again`),
  );
}

function createStateSection(row, detail, { known, context }) {
  const listEntries = (requested) => [...known].filter(([, { kind }]) => kind === requested).map(([name, { text }]) => [name, text]);
  const createPart = (title, entries) => entries.length > 0 && [createElement("h4", title), createDefinitionList(entries)];
  const userMessages = [];
  for (let earlierRow = row; earlierRow >= getSession(row).first && userMessages.length < 3; earlierRow--) {
    if (getKind(earlierRow) === "user") userMessages.unshift(createElement("p", createLink(earlierRow, "", "user"), " ", index.text[earlierRow].slice(0, 300)));
  }
  const limits = (detail.limits ?? []).map(([name, key, used, maximum]) =>
    createElement("p", `${name}${key && ` (${key})`}: ${formatNumber(used)} of ${formatNumber(maximum)}`, createBar(getUsageSegments(used, maximum), maximum)));
  const parts = [
    createPart("Facts", listEntries("fact")),
    createPart("Records", listEntries("record")),
    detail.partial && createElement("p.muted", "The session holds more facts and records than are listed."),
    createPart("Context", context),
    detail.goal && [createElement("h4", "Goal"), createElement("code", detail.goal)],
    limits.length > 0 && [createElement("h4", "Limits, with this call if it was allowed"), limits],
    userMessages.length > 0 && [createElement("h4", "Latest messages"), userMessages],
  ];
  return createSection("State at that point", parts.some(Boolean) ? createElement("div.card", parts) : createElement("p.muted", "Nothing was known."));
}

async function createDecisionDetail(row, detail) {
  const { reasons = [], checks = [], notes = [] } = detail;
  const otherChecks = checks.filter((check) => !reasons.some((reason) => reason.rule === check.rule));
  const reasonsTitle = { shadow: "Why it would have been blocked", ask: "Why it was held" }[getKind(row)] ?? "Why it was blocked";
  return [
    createHeading(row, getTool(row), getSession(row).timed && `${formatTimestamp(index.time[row])} UTC`, index.call_id[row]),
    createSection(reasonsTitle, reasons.map((reason) => createReasonCard(reason, checks))),
    createSection("Where the values came from", (detail.origins ?? []).map((origin) => createOriginGraph(row, origin))),
    createSection("Call", createElement("div.card", createDefinitionList(detail.args ?? []) || createElement("span.muted", "No arguments")), notes.map((note) => createElement("p", note))),
    detail.remedy && createRemedySection(row, detail.remedy),
    createSection("Result", detail.result && createElement("div.card", createElement("pre", detail.result))),
    createSection("Facts that the rules read", createDefinitionList(detail.recorded_state?.facts ?? [])),
    createSection("Context", createDefinitionList(detail.recorded_state?.context ?? [])),
    detail.omitted && createSection("Omitted", createElement("p.muted", "The session's state, the rules that passed and the sources of values. Build the report with --all-details to include them.")),
    createSection(reasons.length ? "Other rules" : "Why it was allowed", otherChecks.map(createCheckCard),
      detail.inspected && !reasons.length && !checks.length && createElement("p.muted", "No rule covers this tool.")),
    detail.inspected && createStateSection(row, detail, await loadState(row)),
    createSection("What the model is told", detail.message && createElement("div.card", createElement("pre", detail.message))),
  ];
}

function createRankingDetail(row, { status, ranked = [], best, blocked = [], goal, weights }) {
  const maxValue = Math.max(1, ...ranked.flatMap((call) => SCORES.map(([score]) => call[score] ?? 0)));
  const formatValue = (score) => (score === null ? "∞" : formatNumber(score));
  const formula = weights ? weights.map((weight, term) => `${formatNumber(weight)} × ${"GHR"[term]}`).join(" + ") : "The weights are not in the trace.";
  const cards = ranked.map((call, position) => createElement(
    position === best ? "div.card.allow" : "div.card",
    createElement("div", createBadge(position === best ? "allow" : "other", `${position === best ? "best · " : ""}F = ${formatValue(call.f)}`), createElement("code", createElement("b", call.tool), " ", call.args)),
    createElement("div.scores", SCORES.map(([score, label, colorClass]) => [createElement("span.muted", label), createBar([[colorClass, call[score] ?? maxValue]], maxValue), createElement("span", formatValue(call[score]))])),
    call.notes.map((note) => createElement("p.muted", note)),
  ));
  return [
    createHeading(row, status),
    createSection("Scoring", createElement("div.card", createDefinitionList([["goal", goal ?? "none"], ["F", formula]]))),
    createSection("Allowed calls, lowest F first", cards),
    createSection("Blocked", blocked.map((call) => createElement("div.card.deny", createElement("code", createElement("b", call.tool), " ", call.args), createElement("p.muted", call.rules)))),
  ];
}

async function createDetail(row) {
  if (row === undefined) return createElement("p.muted", view.at === undefined ? "Nothing matches." : `This report has no entry ${view.at}.`);
  const detail = await loadDetail(row);
  if (isDecision(row)) return createDecisionDetail(row, detail);
  if (getKind(row) === "ranking") return createRankingDetail(row, detail);
  return [createHeading(row, ""), createElement("section", createElement("div.card", createElement("pre", detail.text)), detail.steps && createStepGraph(detail.steps, "the goal"))];
}

async function drawDetail() {
  const row = selectedRow;
  const content = await createDetail(row);
  if (row !== selectedRow) return;
  setChildren(getElement("detail"), content).scrollTop = 0;
  getElement("detail").dataset.at = row === undefined ? "" : getEntryId(row);
}
