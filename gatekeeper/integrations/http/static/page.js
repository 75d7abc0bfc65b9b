// Signs the approver in, and keeps the list of cards current.
import { sendRequest, setToken } from "./api.js";
import { Card } from "./card.js";

const POLL_INTERVAL_MS = 2000;
const PAGE_SIZE = 20;
const SEARCH_DELAY_MS = 250;
const SUMMARIES = { pending: "waiting for an answer", approved: "approved and not yet used", all: "in total" };

const getElement = (id) => document.getElementById(id);
const cards = new Map();
let approverName, filter, pollTimer, searchTimer;
// Incremented by each poll, so that the responses of a superseded one are dropped.
let pollNumber = 0;

function delayClicks() {
  cards.forEach((card) => card.delayClicks());
}

function showProblem(message) {
  if (getElement("problem").textContent !== message) delayClicks();
  getElement("problem").textContent = message;
}

function showSummary(total) {
  const count = total === 1 ? "1 call" : `${total || "No"} calls`;
  getElement("summary").textContent = `${count} ${filter.search ? "found" : SUMMARIES[filter.status]}.`;
  getElement("more").hidden = total <= filter.pageCount * PAGE_SIZE;
  const isQueue = filter.status === "pending" && !filter.search;
  document.title = `${isQueue && total ? `(${total}) ` : ""}Approvals · gatekeeper`;
}

async function fetchPages({ status, search, pageCount }) {
  const approvals = [];
  for (let page = 0; ; page++) {
    const order = status === "all" ? "newest" : "oldest";
    const query = new URLSearchParams({ status, search, order, offset: page * PAGE_SIZE, limit: PAGE_SIZE });
    const response = await sendRequest(`approvals?${query}`);
    approvals.push(...response.approvals);
    if (page + 1 === pageCount || approvals.length >= response.total) return { approvals, total: response.total };
  }
}

// Updates the cards. They are only appended, so that none moves under the pointer.
async function refreshCards(isCurrent) {
  const { approvals, total } = await fetchPages(filter);
  const listedById = new Map(approvals.map((approval) => [approval.id, approval]));
  for (const id of listedById.keys()) {
    if (cards.has(id)) continue;
    const details = await sendRequest(`approvals/${id}`).catch((error) => {
      if (error.status !== 404) throw error;
    });
    if (!isCurrent()) return;
    if (!details) continue;
    const card = new Card(details, approverName, delayClicks);
    cards.set(id, card);
    getElement("calls").append(card.element);
    card.delayClicks();
  }
  if (!isCurrent()) return;
  showSummary(total);
  for (const [id, card] of [...cards]) {
    if (listedById.has(id)) card.updateState(listedById.get(id));
    else if (card.isOpen) await card.fetchState();
  }
  for (const card of [...cards.values()].filter((card) => card.isOpen)) {
    if ([...cards.values()].filter((other) => card.trackAnswers(other)).length) await card.fetchDetails();
  }
}

async function pollApprovals() {
  const number = ++pollNumber;
  const isCurrent = () => number === pollNumber;
  clearTimeout(pollTimer);
  const error = await refreshCards(isCurrent).catch((error) => error);
  if (!isCurrent()) return;
  if ([401, 403].includes(error?.status)) {
    showWorkspace(false);
    return showProblem("Your token is no longer valid. Sign in again.");
  }
  showProblem(error ? `The list may be out of date: ${error.message}. Retrying…` : "");
  pollTimer = setTimeout(pollApprovals, POLL_INTERVAL_MS);
}

function applyFilter(status, search) {
  filter = { status, search, pageCount: 1 };
  getElement("search").value = search;
  for (const tab of getElement("tabs").children) tab.ariaPressed = tab.dataset.status === status;
  cards.clear();
  getElement("calls").replaceChildren();
  getElement("summary").textContent = "Loading…";
  pollApprovals();
}

// A link such as /#ID selects one approval. It never answers it.
function applyFragment() {
  const approvalId = location.hash.match(/^#(\w+)$/)?.[1];
  if (!getElement("workspace").hidden) applyFilter(approvalId ? "all" : "pending", approvalId ?? "");
}

function showWorkspace(isSignedIn) {
  getElement("sign-in").hidden = isSignedIn;
  getElement("workspace").hidden = getElement("account").hidden = !isSignedIn;
}

async function signIn() {
  const { name, roles, tenant } = await sendRequest("approver");
  approverName = name ?? getElement("name").value.trim();
  if (!approverName) throw new Error("enter your name, which is recorded with each answer");
  getElement("identity").textContent = [approverName, roles.join(", "), tenant].filter(Boolean).join(" · ");
  getElement("token").value = "";
  showProblem("");
  showWorkspace(true);
  applyFragment();
}

getElement("sign-in").onsubmit = (event) => {
  event.preventDefault();
  setToken(getElement("token").value);
  signIn().catch(({ status, message }) => showProblem(
    [401, 403].includes(status) && !message.includes("OIDC")
      ? "That is not the approver's token." : `Cannot sign in: ${message}.`));
};
getElement("sign-out").onclick = () => location.reload();
getElement("more").onclick = () => {
  filter.pageCount++;
  pollApprovals();
};
getElement("search").oninput = ({ target }) => {
  clearTimeout(searchTimer);
  searchTimer = setTimeout(() => applyFilter(filter.status, target.value), SEARCH_DELAY_MS);
};
for (const tab of getElement("tabs").children) tab.onclick = () => applyFilter(tab.dataset.status, "");
window.onhashchange = applyFragment;
// Behind a single sign-on proxy, requests already carry the approver's token.
signIn().catch(() => {});
