// Totals over the rows that match. Each is also a filter.

const BUCKETS = 48;
const COLLAPSED_FACET_COUNT = 6;
const EXPANDED_FACET_COUNT = 300;
const VERDICT_LABELS = ["allowed", "let through in shadow", "held for approval", "denied"];
const expanded = new Set();

const createCounts = () => VERDICTS.map(() => 0);
const sumCounts = (counts) => counts.reduce((sum, count) => sum + count, 0);
const countBlocked = (counts) => sumCounts(counts) - counts[ALLOW];
const pairWithVerdicts = (counts) => VERDICTS.map((verdict, verdictIndex) => [verdict, counts[verdictIndex]]);
const formatCounts = (counts) => VERDICTS.flatMap((verdict, verdictIndex) => (counts[verdictIndex] ? `${formatNumber(counts[verdictIndex])} ${verdict}` : [])).join(", ");

function countVerdicts(rows, column) {
  const counts = new Map();
  for (const row of rows) {
    if (!counts.has(column[row])) counts.set(column[row], createCounts());
    counts.get(column[row])[index.kind[row]]++;
  }
  return counts;
}

function createToggle(classSelector, filter, value, ...children) {
  const isActive = view[filter] === value;
  const control = createButton(classSelector, () => navigateTo({ ...view, at: undefined, [filter]: isActive ? undefined : value }), ...children);
  control.dataset.key = `${filter}=${value}`;
  return setAttributes(control, { "aria-pressed": isActive });
}

function createFacet(filter, value, label, countText, parts, total, title) {
  const control = createToggle(".facet", filter, value, createElement("span.name", label), createElement("span.muted", countText), createBar(parts, total));
  return setAttributes(control, { title: `${label}: ${title}` });
}

function drawFacets(id, items, createItem) {
  const visibleItems = items.slice(0, expanded.has(id) ? EXPANDED_FACET_COUNT : COLLAPSED_FACET_COUNT);
  const expandList = () => drawFacets(id, items, createItem, expanded.add(id));
  const hiddenCount = items.length - visibleItems.length;
  const more = hiddenCount > 0 && (expanded.has(id) ? createElement("p.muted", `Search for the other ${formatNumber(hiddenCount)}`) : createButton(".more", expandList, `${formatNumber(hiddenCount)} more`));
  setChildren(getElement(id), visibleItems.map(createItem), more, !items.length && createElement("p.muted", "None"));
}

function drawCounts(id, filter, counts, getSortKey, getValueAndLabel) {
  const items = [...counts].sort(([, a], [, b]) => getSortKey(b) - getSortKey(a));
  const maxValue = items.reduce((accumulated, [, verdictCounts]) => Math.max(accumulated, sumCounts(verdictCounts)), 0);
  drawFacets(id, items, ([key, verdictCounts]) => createFacet(filter, ...getValueAndLabel(key), formatNumber(sumCounts(verdictCounts)), pairWithVerdicts(verdictCounts), maxValue, formatCounts(verdictCounts)));
}

function countByRule(rows) {
  const counts = new Map();
  for (const [ruleSet, verdictCounts] of countVerdicts(rows, index.rule_set)) {
    for (const rule of index.rule_sets[ruleSet]) counts.set(rule, (counts.get(rule) ?? createCounts()).map((sum, verdictIndex) => sum + verdictCounts[verdictIndex]));
  }
  return counts;
}

function drawRemedies(rows) {
  const allowedCounts = countVerdicts(rows.filter((row) => index.allowed_after[row]), index.remedy);
  const remedyCounts = [...countVerdicts(rows, index.remedy)].filter(([remedy]) => index.remedies[remedy]);
  drawFacets("remedies", remedyCounts.sort(([, a], [, b]) => sumCounts(b) - sumCounts(a)), ([remedy, counts]) => {
    const [kind, totalCount, allowedCount] = [index.remedies[remedy], sumCounts(counts), sumCounts(allowedCounts.get(remedy) ?? [])];
    const countText = kind === "none" ? formatNumber(totalCount) : `${formatNumber(allowedCount)} of ${formatNumber(totalCount)} · ${Math.round((100 * allowedCount) / totalCount)}%`;
    return createFacet("remedy", kind, kind, countText, [["allow", allowedCount]], totalCount, REMEDIES[kind] ?? "");
  });
}

const getUsageSegments = (used, maximum) => [[used >= maximum ? "deny" : used >= 0.8 * maximum ? "ask" : "accent", used]];

function drawLimits() {
  drawFacets("limits", index.limits, ({ name, key, used, maximum }) =>
    createFacet("limit", name, name, `${formatNumber(used)} of ${formatNumber(maximum)}`, getUsageSegments(used, maximum), maximum, `in the whole report${key && `, by ${key}`}`));
}

const formatCoordinate = (coordinate) => (index.timed ? formatTimestamp(coordinate) : `entry ${formatNumber(Math.ceil(coordinate) + 1)}`);

function drawChart(rows) {
  const first = rows.length ? index.coordinate[rows[0]] : 0;
  const last = rows.reduce((accumulated, row) => Math.max(accumulated, index.coordinate[row]), first);
  const width = Math.floor((last - Math.floor(first)) / BUCKETS) + 1;
  const getBucketStart = (bucket) => Math.floor(first) + bucket * width;
  const buckets = Array.from({ length: Math.floor((last - getBucketStart(0)) / width) + 1 }, createCounts);
  for (const row of rows) buckets[Math.max(0, Math.floor((index.coordinate[row] - getBucketStart(0)) / width))][index.kind[row]]++;
  const maxValue = Math.max(...buckets.map(sumCounts));
  setChildren(getElement("chart"), buckets.map((counts, bucket) => {
    const zoomIn = () => navigateTo({ ...view, at: undefined, during: `${getBucketStart(bucket)}_${getBucketStart(bucket + 1)}` });
    const column = createButton("", zoomIn, createSegments(pairWithVerdicts(counts).reverse(), maxValue, "height"));
    column.disabled = !sumCounts(counts);
    return setAttributes(column, { title: `From ${formatCoordinate(getBucketStart(bucket))}: ${formatCounts(counts) || "none"}` });
  }));
  const scale = `${index.timed ? "UTC" : "in order"} · tallest bar ${formatNumber(maxValue)}`;
  setChildren(getElement("axis"), rows.length > 0 && [formatCoordinate(first), scale, formatCoordinate(last)].map((text) => createElement("span", text)));
}

function drawChips() {
  const formatValue = {
    session: (position) => index.sessions[position - 1]?.label,
    during: (span) => `from ${formatCoordinate(Number(span.split("_")[0]))}`,
  };
  setChildren(getElement("chips"), FILTERS.filter((name) => name in view).map((name) =>
    createButton(".badge.accent", () => navigateTo({ ...view, [name]: undefined }), `× ${formatValue[name]?.(view[name]) ?? view[name]}`)));
}

function drawOverview(matchingRows) {
  const rows = matchingRows.filter(isDecision);
  const counts = createCounts();
  for (const row of rows) counts[index.kind[row]]++;
  setChildren(getElement("verdicts"), VERDICTS.map((verdict, verdictIndex) =>
    (verdict !== "shadow" || index.kind.includes(verdictIndex)) && createToggle(`.${verdict}`, "verdict", verdict, createElement("b", formatNumber(counts[verdictIndex])), VERDICT_LABELS[verdictIndex])));
  const sessions = countVerdicts(rows, index.session);
  drawCounts("rules", "rule", countByRule(rows), sumCounts, (rule) => [index.rules[rule], index.rules[rule]]);
  drawCounts("tools", "tool", countVerdicts(rows, index.tool), sumCounts, (tool) => [index.tools[tool], index.tools[tool]]);
  drawCounts("sessions", "session", sessions, countBlocked, (position) => [String(position + 1), index.sessions[position].label]);
  drawRemedies(rows);
  drawLimits();
  drawChart(rows);
  drawChips();
  setChildren(getElement("count"), `${formatCount(rows.length, "decision")} in ${formatCount(sessions.size, "session")}`);
}
