"""Suppress the findings that a policy lists under `intended`."""

import re
from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator
from fnmatch import fnmatchcase

from gatekeeper.analysis.findings import Finding
from gatekeeper.errors import suggest_name
from gatekeeper.policy.builder import is_glob
from gatekeeper.policy.document import Document
from gatekeeper.policy.model import Policy, SourceLocation

_SECTIONS = ("constants", "facts", "records", "define", "tools", "rules", "limits", "never")


def list_section_entries(document: Document, section: str) -> Iterator[tuple[str, SourceLocation]]:
    """Yield the name, without keys or parameters, and the location of each entry in `section`."""
    for key in document.data.get(section) or ():
        name = key if section in ("tools", "rules", "limits") else re.split(r"[\s(\[]", key)[0]
        yield name, SourceLocation(document, (section, key))


class Suppressions:
    """The `intended` entries of a policy, with a record of which have matched a finding."""

    def __init__(self, policy: Policy) -> None:
        self._documents = {document.file: document for document in policy.documents}
        self._main_document = policy.documents[0]
        self._entries: dict[tuple[str, str], SourceLocation] = {}
        for document in policy.documents:
            for code, names in (document.data.get("intended") or {}).items():
                for index, name in enumerate([names] if isinstance(names, str) else names):
                    self._entries.setdefault((code, name), SourceLocation(document, ("intended", code, index)))
        self.codes = frozenset(code for code, _ in self._entries)
        self._globs = [(code, name) for code, name in self._entries if is_glob(name)]
        self._used: set[tuple[str, str]] = set()
        self._entry_positions: dict[str, list[tuple[int, int, str]]] = {}

    def is_suppressed(self, code: str, name: str) -> bool:
        """Return whether an entry suppresses `code` for `name`, and mark each matching entry as used."""
        matches = {glob for glob in self._globs if glob[0] == code and fnmatchcase(name, glob[1])}
        matches |= {(code, name)} & self._entries.keys()
        self._used |= matches
        return bool(matches)

    def get_subject(self, finding: Finding) -> str | None:
        """Return the name of the tool, rule or other entry that `finding` is about, or None."""
        diagnostic = finding.diagnostic
        if finding.subject or not diagnostic.line or diagnostic.file not in self._documents:
            return finding.subject
        if diagnostic.file not in self._entry_positions:
            self._entry_positions[diagnostic.file] = sorted(_list_entry_positions(self._documents[diagnostic.file]))
        starts = self._entry_positions[diagnostic.file]
        insertion_index = bisect_right(starts, (diagnostic.line, diagnostic.column), key=lambda start: start[:2])
        return starts[insertion_index - 1][2] if insertion_index else None

    def filter_findings(self, findings: Iterable[Finding]) -> list[Finding]:
        """Return the `findings` that are not suppressed."""
        if not self._entries:
            return list(findings)
        return [f for f in findings if (name := self.get_subject(f)) is None or not self.is_suppressed(f.code, name)]

    def find_unused_entries(self, checked_codes: Collection[str], valid_codes: Collection[str]) -> Iterator[Finding]:
        """Yield a finding for each unused entry whose code is in `checked_codes` or looks misspelled.

        A stale entry would hide a later finding. Included files are skipped, because other policies may need their
        entries.
        """
        for (code, name), location in self._entries.items():
            if (code, name) in self._used or location.document is not self._main_document:
                continue
            hint = "" if code in valid_codes else suggest_name(code, valid_codes, min_similarity=0.85)
            if hint or code in checked_codes:
                cause = f"there is no finding '{code}' in '{name}'"
                yield Finding(
                    "needless-intention", location.create_diagnostic(cause, hint or "remove it from `intended`")
                )


def get_host_supplied_names(policy: Policy) -> set[str]:
    """Return the facts and records whose `never-produced` is intended; the host may supply them any time."""
    suppressions = Suppressions(policy)
    return {name for name in policy.declarations if suppressions.is_suppressed("never-produced", name)}


def _list_entry_positions(document: Document) -> Iterator[tuple[int, int, str]]:
    """Yield the line, column and name of each section and entry of `document`."""
    for section in document.data:
        inner = list_section_entries(document, section) if section in _SECTIONS else ()
        for name, location in ((section, SourceLocation(document, (section,))), *inner):
            start = location.create_diagnostic("", on_key=True)
            yield start.line, start.column, name
