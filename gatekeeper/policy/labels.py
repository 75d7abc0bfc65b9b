"""The labels of tools: their meanings, their validation, and the selection of tools by label."""

from gatekeeper.errors import suggest_name

# These list fields of the result.
RESULT_LABELS = ("untrusted", "private")
# These list arguments.
ARGUMENT_LABELS = ("external", "destructive")
BUILT_IN_LABELS = (*RESULT_LABELS, *ARGUMENT_LABELS, "internal")


def suggest_label(label: str, custom_labels: set[str], alternative: str) -> str:
    """Return a hint for the unknown `label`: a similar label, or else the built-in ones and `alternative`."""
    hint = suggest_name(label, [*BUILT_IN_LABELS, *sorted(custom_labels)])
    return hint or f"expected one of {', '.join(BUILT_IN_LABELS)}, or {alternative}"
