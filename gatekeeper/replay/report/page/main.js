// Renders the current view, and handles keyboard input.

const search = getElement("search");
let drawnFilters;

async function drawView() {
  readView();
  const filters = buildFragment({ ...view, at: undefined });
  if (filters !== drawnFilters) {
    const rows = await findMatchingRows();
    if (filters !== buildFragment({ ...view, at: undefined })) return; // a later call has replaced the view
    drawnFilters = filters;
    const focusedKey = document.activeElement.dataset.key;
    listedRows = rows;
    drawOverview(listedRows);
    if (focusedKey) document.querySelector(`[data-key="${CSS.escape(focusedKey)}"]`)?.focus();
    search.value = view.q ?? "";
    list.scrollTop = 0;
  }
  selectedRow = view.at === undefined ? (listedRows.find(isBlocked) ?? listedRows[0]) : findRow(view.at);
  scrollToSelection();
  return drawDetail();
}

// Typing and moving through the list add no history entries.
function navigateTo(requested, { replacesHistory = false } = {}) {
  history[replacesHistory ? "replaceState" : "pushState"](null, "", buildFragment(requested));
  return drawView();
}

const isBlocked = (row) => isDecision(row) && index.kind[row] !== ALLOW;

function selectRow(row) {
  if (row !== undefined) navigateTo({ ...view, at: getEntryId(row) }, { replacesHistory: true });
}

function moveSelection(offset) {
  selectRow(listedRows[Math.max(0, Math.min(listedRows.length - 1, listedRows.indexOf(selectedRow) + offset))]);
}

function toggleTimeline() {
  if (selectedRow !== undefined) navigateTo({ session: view.session ? undefined : index.session[selectedRow] + 1, at: getEntryId(selectedRow) });
}

const KEYS = {
  j: () => moveSelection(1),
  k: () => moveSelection(-1),
  n: () => selectRow(listedRows.subarray(listedRows.indexOf(selectedRow) + 1).find(isBlocked)),
  t: toggleTimeline,
  "/": () => search.focus(),
  Escape: () => navigateTo({}),
};
const LIST_KEYS = { ArrowDown: 1, ArrowUp: -1, PageDown: 10, PageUp: -10, End: Infinity, Home: -Infinity };

function handleKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target === search) {
    if (!["Enter", "ArrowDown", "Escape"].includes(event.key)) return;
    list.focus();
  } else if (event.key in KEYS) KEYS[event.key]();
  else if (event.key in LIST_KEYS && [list, document.body].includes(event.target)) moveSelection(LIST_KEYS[event.key]);
  else return;
  event.preventDefault();
}

function switchTheme() {
  const root = document.documentElement.dataset;
  const isDark = root.theme ? root.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.theme = isDark ? "light" : "dark";
}

function drawSources() {
  const { files, policy, notices, notice_count: count } = index;
  const sources = files.length > 2 ? formatCount(files.length, "file") : files.join(", ");
  setChildren(getElement("sources"), sources, policy && ` · judged by ${policy}`);
  getElement("omissions").hidden = !index.omitted_count;
  setChildren(getElement("omissions"), `Totals cover every decision. For ${formatCount(index.omitted_count, "decision")}, the session's state, `
    + "the rules that passed and the sources of values are omitted. Build the report with --all-details to include them.");
  const noticesElement = getElement("notices");
  noticesElement.hidden = !count;
  setChildren(noticesElement.firstChild, `${formatCount(count, "problem")} in the input`);
  setChildren(noticesElement.lastChild, notices.map((text) => createElement("li", text)));
}

loadIndex().then(async () => {
  drawSources();
  getElement("theme").onclick = switchTheme;
  search.oninput = () => navigateTo({ ...view, at: undefined, q: search.value || undefined }, { replacesHistory: true });
  list.onscroll = drawList;
  addEventListener("resize", drawList);
  addEventListener("hashchange", drawView);
  addEventListener("keydown", handleKey);
  await drawView();
  document.body.dataset.ready = performance.now();
});
