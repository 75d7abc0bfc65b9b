"""Find tools that lack labels, and exfiltration paths that no rule guards."""

from collections.abc import Iterator

from gatekeeper.analysis.findings import Finding
from gatekeeper.policy.labels import BUILT_IN_LABELS
from gatekeeper.policy.model import Policy, Rule, Tool

# A condition that reads none of these gives the same result whatever the model has read.
_HISTORY_NAMES = frozenset({"origin", "exposed_to", "said", "messages", "calls", "fact", "record", "outside"})


def find_label_gaps(policy: Policy) -> Iterator[Finding]:
    """Yield findings for the unlabelled tools and unguarded `external` tools of `policy`, if it uses labels."""
    tools = list(policy.tools.values())
    if not policy.tracks_origins and all(tool.labels.keys().isdisjoint(BUILT_IN_LABELS) for tool in tools):
        return
    private_tool, untrusted_tool = (
        next((tool.name for tool in tools if label in tool.labels), None) for label in ("private", "untrusted")
    )
    source = f"'{untrusted_tool}'" if untrusted_tool else "an unlisted tool"
    has_both_inputs = private_tool and (untrusted_tool or policy.unlisted_tools != "deny")
    for tool in tools:
        assert tool.location
        if not _declares_labels(tool):
            cause = f"'{tool.name}' has no labels, so its results may be trusted and no rule selects it by label"
            fix = f"give it any of {', '.join(BUILT_IN_LABELS)}, or `labels: []` if none applies"
            yield Finding("unlabelled-tool", tool.location.create_diagnostic(cause, fix, on_key=True))
        if has_both_inputs and "external" in tool.labels and not any(_guards_flow(rule, tool) for rule in tool.rules):
            cause = (
                f"text from {source} can make the model send private data from '{private_tool}' "
                f"through '{tool.name}', and no rule is between them"
            )
            fix = "add `include: [provenance]`, or a rule that checks its recipient"
            yield Finding("unguarded-flow", tool.location.create_diagnostic(cause, fix, on_key=True))
    if private_tool and policy.tracks_origins and policy.unlisted_tools == "allow" and not policy.unlisted.rules:
        cause = f"an unlisted tool can return untrusted text and send private data from '{private_tool}', with no rule"
        location = policy.tools[private_tool].location
        assert location
        fix = "set `unlisted_tools` to ask or deny, or give `defaults` the label `external`"
        yield Finding("unguarded-flow", location.create_diagnostic(cause, fix, on_key=True))


def _declares_labels(tool: Tool) -> bool:
    assert tool.location
    settings = tool.location.document.data["tools"][tool.name]
    return bool(tool.labels) or tool.declares_result_labels or (isinstance(settings, dict) and "labels" in settings)


def _guards_flow(rule: Rule, tool: Tool) -> bool:
    """Return whether `rule` is not soft, and blocks always, or by the session's history or the recipient of `tool`."""
    condition = rule.condition
    return rule.penalty is None and (
        not (rule.when or rule.require)
        or not _HISTORY_NAMES.isdisjoint(condition.referenced_names)
        or not set(tool.labels["external"]).isdisjoint(condition.argument_names)
    )
