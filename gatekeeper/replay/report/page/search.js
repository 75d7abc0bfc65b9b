// Full-text search over each entry's summary and details.

let searchTexts;

function collectStrings(value, strings) {
  if (typeof value === "string") strings.push(value);
  else if (value && typeof value === "object") for (const item of Object.values(value)) collectStrings(item, strings);
  return strings;
}

async function buildSearchTexts() {
  const texts = [];
  for (let block = 0; block * index.block < index.kind.length; block++) {
    for (const detail of await decodeElement(`block-${block}`)) {
      const row = texts.length;
      const summary = [getTool(row), index.text[row], index.call_id[row], getSession(row).label, ...getRules(row)];
      texts.push(escapeInvisible(collectStrings(detail, summary).join("\n")).toLowerCase());
    }
  }
  return texts;
}

// Returns a predicate on rows. A session's whole label selects that session; otherwise each word or quoted phrase must occur.
async function createSearchPredicate(query) {
  const text = query.trim().toLowerCase();
  const label = text.replace(/^"(.*)"$/, "$1");
  const isSelected = index.sessions.map((session) => session.label.toLowerCase() === label);
  if (isSelected.includes(true)) return (row) => isSelected[index.session[row]];
  const terms = [...text.matchAll(/["“]([^"”]+)["”](?=\s|$)|\S+/g)].map(([word, phrase]) => phrase ?? word);
  const texts = await (searchTexts ??= buildSearchTexts());
  return (row) => terms.every((term) => texts[row].includes(term));
}
