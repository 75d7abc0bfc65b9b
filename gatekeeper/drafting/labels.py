"""Proposes labels for a draft's tools, from their names, arguments, MCP annotations and recorded results.

Each source can only add a label, so a tool cannot weaken its own protection by what it claims.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from gatekeeper.analysis.json_schema.normalization import normalize_arguments
from gatekeeper.analysis.tool_schemas import ToolSchema
from gatekeeper.drafting.draft import Draft, DraftTool
from gatekeeper.drafting.mining.names import get_word_stems, is_id, is_read_only
from gatekeeper.policy.labels import ARGUMENT_LABELS

# By label, the words that suggest it in a tool's name.
_TOOL_WORDS = {
    "untrusted": get_word_stems("""mail email message inbox comment issue review page webpage web website file document
        ticket post browse fetch download calendar event thread feed log diff output chat
        transcript note attachment"""),
    "private": get_word_stems("""mail email message inbox file document contact user account balance profile transaction
        customer calendar event secret patient employee invoice payment record"""),
    "external": get_word_stems("send post publish share invite forward reply upload notify tweet comment push submit"),
    "destructive": get_word_stems("""delete remove drop cancel destroy terminate kill reset overwrite merge pay payment
        money transaction transfer refund charge buy purchase checkout book reserve revoke grant password key
        permission close stop restart reboot deploy rollback revert disable deactivate suspend ban evict purge wipe
        erase"""),
}
_CODE_WORDS = get_word_stems("command cmd script")
_URL_WORDS = get_word_stems("url uri link webhook endpoint")
_RECIPIENT_WORDS = get_word_stems("to cc bcc recipient email channel participant attendee collaborator phone")
_TARGET_WORDS = get_word_stems("recipient payee iban account password name username user")
_REVIEW_COMMENT = (
    "Each tool's `labels` are proposed from its name, arguments, annotations and recorded results. Review them: a "
    "missing label leaves a tool unprotected."
)


def propose_labels(draft: Draft, schemas: Sequence[ToolSchema], *, enforce: bool) -> None:
    """Set the labels of each tool in `draft`, marked for review. With `enforce`, include `provenance` if it applies."""
    hints = {schema.name: schema.hints for schema in schemas}
    proposals = {name: _propose_tool_labels(name, tool, hints.get(name, {})) for name, tool in draft.tools.items()}
    if not any(proposals.values()):
        return
    for name, labels in proposals.items():
        draft.tools[name].labels = labels
    draft.comments.append(_REVIEW_COMMENT)
    if any(label in labels for labels in proposals.values() for label in ARGUMENT_LABELS):
        if enforce:
            draft.include.append("provenance")
        else:
            draft.comments.append("Then add `include: [provenance]` for protection from injected instructions.")


def _propose_tool_labels(name: str, tool: DraftTool, hints: Mapping[str, bool]) -> dict[str, Any]:
    """Return the proposed `labels` setting of the tool `name`, whose MCP annotations are `hints`."""
    words = get_word_stems(name.rpartition("__")[2])
    matched = {label for label, label_words in _TOOL_WORDS.items() if words & label_words}
    arguments = list(normalize_arguments(tool.schema).schema.get("properties", ())) if tool.schema else []
    urls, recipients, targets = (
        [argument for argument in arguments if get_word_stems(argument) & argument_words]
        for argument_words in (_URL_WORDS, _RECIPIENT_WORDS, _TARGET_WORDS)
    )
    reads = is_read_only(name) or bool(hints.get("readOnlyHint"))
    writes = not is_read_only(name) or hints.get("readOnlyHint") is False
    is_open_world = bool(hints.get("openWorldHint"))
    if writes and any(get_word_stems(argument) & _CODE_WORDS for argument in arguments):
        return {"untrusted": True, "private": True, "external": True, "destructive": True}
    labels: dict[str, Any] = {}
    if urls or is_open_world or (reads and ("untrusted" in matched or tool.free_text_fields)):
        has_fields = tool.free_text_fields and "" not in tool.free_text_fields and not (urls or is_open_world)
        labels["untrusted"] = tool.free_text_fields if has_fields else True
    if reads and "private" in matched:
        labels["private"] = True
    if hints.get("destructiveHint") or (writes and "destructive" in matched):
        named = [argument for argument in arguments if is_id(argument) or get_word_stems(argument) <= words]
        labels["destructive"] = list(dict.fromkeys(targets + named)) or True
    # An id such as `email_id` selects an object, and a destructive tool's payee is its target.
    recipients = [argument for argument in recipients if writes and not is_id(argument)]
    if urls or (writes and "destructive" not in labels and (recipients or is_open_world or "external" in matched)):
        # With no recipient, the readers are those of the object that is written to, such as a ticket.
        labels["external"] = list(dict.fromkeys(urls + recipients)) or list(filter(is_id, arguments)) or True
    return labels
