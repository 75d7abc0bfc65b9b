"""Presents an approval to a person: escaped (`escaping`), masked (`masking`) and laid out for a `terminal`.

A model wrote much of an approval, so no part of it may be able to imitate another.
"""

from gatekeeper.approvers.escaping import format_name, format_readably, format_timestamp, format_unambiguously
from gatekeeper.approvers.masking import mask_approval, mask_approval_with_history
from gatekeeper.approvers.terminal import ask_in_terminal, format_approval

__all__ = [
    "ask_in_terminal",
    "format_approval",
    "format_name",
    "format_readably",
    "format_timestamp",
    "format_unambiguously",
    "mask_approval",
    "mask_approval_with_history",
]
