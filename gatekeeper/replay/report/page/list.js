// The list holds elements only for the visible rows.

const ROW_HEIGHT = 46;
// Browsers cap an element's height, so past this a pixel of scrolling moves the rows by more than one.
const MAX_CONTENT_HEIGHT = 8e6;
const list = getElement("list");
let listedRows = [];
let selectedRow;

function getScrollScale() {
  const overflowHeight = listedRows.length * ROW_HEIGHT - list.clientHeight;
  return Math.max(1, overflowHeight / (MAX_CONTENT_HEIGHT - list.clientHeight));
}

const describeRetry = (row) => (index.changed_rows.has(row) ? "a changed call was allowed" : "later allowed");

function drawRow(row, position, top) {
  const session = getSession(row);
  const note = isDecision(row) ? getRules(row).join(", ") : "";
  const element = createElement(
    "div.row",
    createBadge(getColorClass(row), getKind(row)),
    createElement(isDecision(row) ? "code" : "span", createElement("b", getTool(row)), " ", index.text[row].slice(0, 200)),
    createElement("span.muted.metadata", isDecision(row) && session.timed && formatTimestamp(index.time[row]).slice(5)),
    createElement("span.muted", note, index.allowed_after[row] > 0 && ` · ${describeRetry(row)}`, index.result[row] && ` → ${index.result[row]}`),
    createElement("span.muted.metadata", !view.session && session.label),
  );
  element.style.top = `${top}px`;
  element.onclick = () => selectRow(row);
  const ariaAttributes = { "aria-posinset": position + 1, "aria-setsize": listedRows.length };
  return setAttributes(element, { id: `row-${row}`, role: "option", "aria-selected": row === selectedRow, ...ariaAttributes });
}

function drawList() {
  getElement("list-content").style.height = `${Math.min(MAX_CONTENT_HEIGHT, listedRows.length * ROW_HEIGHT)}px`;
  const offset = list.scrollTop * getScrollScale();
  const first = Math.floor(offset / ROW_HEIGHT);
  const visibleRows = Array.from(listedRows.slice(first, Math.ceil((offset + list.clientHeight) / ROW_HEIGHT)));
  setChildren(getElement("list-content"), visibleRows.map((row, visibleIndex) => drawRow(row, first + visibleIndex, (first + visibleIndex) * ROW_HEIGHT - offset + list.scrollTop)));
  list.setAttribute("aria-activedescendant", visibleRows.includes(selectedRow) ? `row-${selectedRow}` : "");
}

function scrollToSelection() {
  drawList();
  const top = Math.max(0, listedRows.indexOf(selectedRow)) * ROW_HEIGHT;
  list.scrollTop = Math.min(top, Math.max(list.scrollTop * getScrollScale(), top + ROW_HEIGHT - list.clientHeight)) / getScrollScale();
  drawList();
}
