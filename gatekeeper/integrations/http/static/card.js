// The card for one approval: its call, history, answers and buttons.
import { sendRequest } from "./api.js";
import { createElement, formatLocalTime, formatRelativeTime, indentJson, renderJson } from "./text.js";

// A card that has just appeared or moved must not take a click that was meant for something else.
const CLICK_DELAY_MS = 600;
const LONG_ARGUMENT = 400;
const STATUS_ORDER = ["pending", "approved", "expired", "rejected", "used", "deleted"];

function renderAnswer({ status, by, note }) {
  return [createElement("b", status === "approved" ? "Approved" : "Rejected"), " by ", ...renderJson(by, true),
    ...(note ? [": ", ...renderJson(note, true)] : [])];
}

function createListItem(status, children) {
  const item = createElement("li", children);
  item.dataset.status = status;
  return item;
}

function renderEarlierCall({ tool, args, status, answers }) {
  const outcome = answers.length
    ? createElement("ol", answers.map((answer) => createListItem(answer.status, renderAnswer(answer))))
    : createElement("span", status.replace("_", " "), "hint");
  return createListItem(status, [createElement("code", [tool, " ", ...renderJson(args)]), outcome]);
}

function renderPairs(pairs) {
  return pairs.flatMap(([name, value]) =>
    [createElement("dt", renderJson(name, true)), createElement("dd", renderJson(indentJson(value)))]);
}

function renderOmission(count) {
  return count ? [createElement("li", `${count} more not shown`, "hint")] : [];
}

export class Card {
  // `approval` includes its history. `onResize` is called when the card may have moved the others.
  constructor(approval, approverName, onResize) {
    Object.assign(this, { approval, approverName, onResize });
    Object.assign(this, { isExact: false, isRevealed: false, isDelayed: true, isSending: false });
    this.answerCounts = new Map(approval.history.approvals.map(({ id, answers }) => [id, answers.length]));
    this.element = document.getElementById("call").content.firstElementChild.cloneNode(true);
    this.findPart("approve").onclick = () => this.submitAnswer("approve", "approved");
    this.findPart("reject").onclick = () => this.submitAnswer("reject", "rejected");
    this.findPart("reveal").onclick = () => this.revealSecrets();
    this.findPart("exact").onclick = () => {
      this.isExact = !this.isExact;
      this.renderCall();
      onResize();
    };
    this.setDetails(approval);
    this.renderState();
  }

  get isOpen() {
    return ["pending", "approved"].includes(this.approval.status);
  }

  findPart(name) {
    return this.element.querySelector(`.${name}`);
  }

  hasOwnAnswer(status) {
    return this.approval.answers.some((answer) => answer.by === this.approverName && answer.status === status);
  }

  // Records the answers of `other`, and returns whether it is in this card's session and has a new one.
  trackAnswers(other) {
    const { id, session, answers } = other.approval;
    if (other === this || session !== this.approval.session) return false;
    const knownCount = this.answerCounts.get(id) ?? 0;
    this.answerCounts.set(id, answers.length);
    return answers.length > knownCount;
  }

  setDetails(details) {
    this.details = details;
    this.renderCall();
    this.renderHistory();
  }

  renderCall() {
    const { id, display, readable, masked } = this.details;
    const { args } = this.isExact ? display : readable;
    // Long arguments go first, so that they cannot push the others away from the buttons.
    const sortedArgs = args.toSorted(([, a], [, b]) => (b.length > LONG_ARGUMENT) - (a.length > LONG_ARGUMENT));
    this.findPart("tool").textContent = display.tool;
    this.findPart("args").replaceChildren(...(this.isExact
      ? sortedArgs.flatMap(([name, value]) => [createElement("dt", name), createElement("dd", value)])
      : renderPairs(sortedArgs)));
    this.findPart("exact").ariaPressed = this.isExact;
    for (const name of ["shown", "context"]) this.findPart(name).replaceChildren(...renderPairs(readable[name]));
    this.findPart("reasons").replaceChildren(...readable.reasons.map(([rule, text]) =>
      createElement("li", [...renderJson(text, true), " ", createElement("code", renderJson(rule, true))])));
    this.findPart("session").replaceChildren(...renderJson(readable.session, true));
    Object.assign(this.findPart("id"), { textContent: id, href: `#${id}` });
    this.findPart("masked").hidden = !masked;
    this.findPart("deceptive").hidden = !this.element.querySelector("dl mark");
  }

  renderHistory() {
    const { history, readable, tool } = this.details;
    const messages = readable.messages.map((text) => createElement("li", renderJson(text, true)));
    this.findPart("messages").replaceChildren(...messages.toSpliced(1, 0, ...renderOmission(history.omitted_message_count)));
    this.findPart("calls").replaceChildren(...renderOmission(history.omitted_call_count), ...readable.calls.map(renderEarlierCall));
    this.findPart("approvals").replaceChildren(...readable.approvals.map(renderEarlierCall));
    const callCount = history.calls.length + history.omitted_call_count;
    const callList = this.element.querySelector("details");
    Object.assign(callList, { hidden: !callCount, open: callCount <= 4 && matchMedia("(min-width: 46rem)").matches });
    callList.firstElementChild.textContent = `Earlier calls (${callCount})`;
    const rejection = readable.approvals.findLast((earlier, index) =>
      earlier.status === "rejected" && history.approvals[index].tool === tool);
    this.rejectionWarning = rejection
      ? ["Another call of this tool in this session: ", ...renderAnswer(rejection.answers.at(-1))] : [];
  }

  // Renders what can change while the card is shown.
  renderState() {
    const { status, requested, expires, needed, requirements, readable, refusal } = this.approval;
    const isPending = status === "pending";
    const givenCount = readable.answers.length;
    this.element.dataset.status = status;
    this.findPart("status").textContent = isPending && givenCount + needed > 1
      ? `pending · ${givenCount} of ${givenCount + needed}` : status;
    this.findPart("requested").textContent = formatLocalTime(requested);
    Object.assign(this.findPart("expires"),
      { textContent: this.isOpen ? ` · expires ${formatRelativeTime(expires)}` : "", title: formatLocalTime(expires) });
    this.findPart("warning").replaceChildren(...(this.isOpen ? this.rejectionWarning : []));
    this.findPart("answers").replaceChildren(...readable.answers.map((answer) => createListItem(answer.status,
      [...renderAnswer(answer), ...(answer.time ? [" ", createElement("time", formatLocalTime(answer.time))] : [])])));
    const roles = requirements.filter(({ roles }) => roles.length).map(({ roles }) => roles.join(" or "));
    const quorum = `Needs ${needed}${givenCount ? " more" : ""} approval${needed > 1 ? "s" : ""}`
      + (roles.length ? ` from ${roles.join(", and ")}.` : ".");
    this.findPart("quorum").textContent = !isPending ? "" : quorum + (refusal ? ` You cannot approve: ${refusal}.` : "");
    this.findPart("reject").textContent = status === "approved" ? "Withdraw approval" : "Reject";
    if (this.unconfirmedStatus && this.hasOwnAnswer(this.unconfirmedStatus)) this.showError("");
    this.updateButtons();
  }

  updateButtons() {
    const isReady = this.isOpen && !this.isDelayed && !this.isSending;
    const { status, refusal } = this.approval;
    this.findPart("reject").disabled = !isReady;
    this.findPart("approve").disabled = !isReady || status !== "pending" || !!refusal || this.hasOwnAnswer("approved");
    this.findPart("note").readOnly = !this.isOpen;
    // A card that was already closed when it appeared has no controls. Others keep theirs, so that nothing moves.
    this.element.querySelector("fieldset").hidden = !["pending", "approved"].includes(this.details.status);
  }

  delayClicks() {
    this.isDelayed = true;
    this.updateButtons();
    clearTimeout(this.delayTimer);
    this.delayTimer = setTimeout(() => {
      this.isDelayed = false;
      this.updateButtons();
    }, CLICK_DELAY_MS);
  }

  // Applies `approval` unless it is older than the card's state, as a slow poll's response may be.
  updateState(approval) {
    const getVersion = ({ answers, status }) => answers.length + STATUS_ORDER.indexOf(status);
    const versionChange = getVersion(approval) - getVersion(this.approval);
    if (versionChange < 0) return;
    this.approval = approval;
    this.renderState();
    if (versionChange) this.onResize();
  }

  async fetchState() {
    try {
      this.updateState(await sendRequest(`approvals/${this.approval.id}`));
    } catch (error) {
      if (error.status !== 404) throw error;
      this.updateState({ ...this.approval, status: "deleted" });
    }
  }

  showError(message) {
    this.unconfirmedStatus = null;
    this.findPart("error").textContent = message;
    if (message) this.findPart("error").scrollIntoView({ block: "nearest" });
    this.onResize();
  }

  async submitAnswer(action, status) {
    const note = this.findPart("note");
    this.isSending = true;
    this.showError("");
    try {
      const body = { by: this.approverName, note: note.value || null };
      this.updateState(await sendRequest(`approvals/${this.approval.id}/${action}`, body));
      note.value = "";
    } catch (error) {
      await this.explainFailure(error, status);
    }
    this.isSending = false;
    this.updateButtons();
  }

  // Shows whether an answer with `status` was recorded despite `error`, since only the reply may have been lost.
  async explainFailure(error, status) {
    const isStateKnown = await this.fetchState().then(() => true, () => false);
    if (error.status >= 400 && error.status < 500) {
      const cause = error.status === 409 && isStateKnown ? `the call is already ${this.approval.status}` : error.message;
      this.showError(`Your answer was not recorded: ${cause}.`);
    } else if (this.hasOwnAnswer(status)) {
      this.findPart("note").value = "";
    } else {
      const summary = isStateKnown ? "Your answer is not recorded yet" : "It is not known whether your answer was recorded";
      this.showError(`${summary}: ${error.message}. It is safe to try again.`);
      this.unconfirmedStatus = status;
    }
  }

  async fetchDetails() {
    this.setDetails(await sendRequest(`approvals/${this.approval.id}?reveal=${this.isRevealed}`));
    this.renderState();
    this.onResize();
  }

  async revealSecrets() {
    try {
      this.isRevealed = true;
      await this.fetchDetails();
    } catch (error) {
      this.isRevealed = false;
      this.showError(`Not revealed: ${error.message}.`);
    }
  }
}
