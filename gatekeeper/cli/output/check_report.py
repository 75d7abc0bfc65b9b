"""Format the result of `gatekeeper check` as text or JSON."""

import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from gatekeeper.analysis.checking import CheckResult
from gatekeeper.errors import Diagnostic
from gatekeeper.expr.template import escape_unprintable
from gatekeeper.formatting import format_count

_MAX_UNFINISHED_LINES = 20


@dataclass(slots=True)
class CheckReport:
    """The result of checking one policy, with the files that hold its refutations."""

    policy: str
    result: CheckResult
    # By the index of a proof, the file that holds its refutation.
    refutation_files: dict[int, str] = field(default_factory=dict)

    @property
    def has_failed(self) -> bool:
        """Whether there is a finding or a refuted proof."""
        return bool(self.result.findings) or any(proof.status == "refuted" for proof in self.result.proofs)

    @property
    def is_inconclusive(self) -> bool:
        """Whether an analysis did not finish or a proof is undetermined."""
        result = self.result
        return bool(result.unfinished) or any(proof.status == "undetermined" for proof in result.proofs)

    def format_lines(self) -> Iterator[str]:
        """Return the lines of the text report, with unprintable characters escaped."""
        return map(escape_unprintable, self._generate_lines())

    def _generate_lines(self) -> Iterator[str]:
        """Yield the unescaped lines for findings, proofs, unfinished and skipped analyses, and the totals."""
        result = self.result
        for finding in result.findings:
            yield from _format_diagnostic(finding.diagnostic, f"{finding.diagnostic.message} [{finding.code}]")
            yield from (f"  {note}" for note in finding.related)
        for index, proof in enumerate(result.proofs):
            yield from _format_diagnostic(
                proof.diagnostic, f"{proof.status}: {proof.claim}: {proof.diagnostic.message}"
            )
            if index in self.refutation_files:
                yield f"  see: gatekeeper replay {shlex.quote(self.refutation_files[index])}"
        yield from (f"unfinished: {question}" for question in result.unfinished[:_MAX_UNFINISHED_LINES])
        if (omitted_count := len(result.unfinished) - _MAX_UNFINISHED_LINES) > 0:
            yield (
                f"unfinished: {omitted_count:,} more, which --format json lists; a longer --time-limit may settle them"
            )
        yield from (f"note: {label}" for label in result.skipped)
        findings_text = format_count(len(result.findings), "finding") if result.findings else "no findings"
        counts = Counter[str](proof.status for proof in result.proofs)
        counts.update(unfinished=len(result.unfinished), intended=result.suppressed_count)
        yield f"{self.policy}: " + ", ".join(
            [findings_text, *(f"{count:,} {label}" for label, count in counts.items() if count)]
        )

    def to_json(self, status: int) -> dict[str, Any]:
        """Return the report as JSON values. `status` is the command's exit status."""
        result = self.result
        return {
            "policy": self.policy,
            "ok": status == 0,
            "findings": [
                {
                    "code": finding.code,
                    **_build_diagnostic_fields(finding.diagnostic),
                    "related": list(map(_build_diagnostic_fields, finding.related)),
                }
                for finding in result.findings
            ],
            "intended": result.suppressed_count,
            "proofs": [
                {
                    "claim": proof.claim,
                    "status": proof.status,
                    **_build_diagnostic_fields(proof.diagnostic),
                    "scenario": self.refutation_files.get(index),
                }
                for index, proof in enumerate(result.proofs)
            ],
            "unfinished": result.unfinished,
            "skipped": result.skipped,
        }


def _format_diagnostic(diagnostic: Diagnostic, headline: str) -> Iterator[str]:
    """Yield `headline` prefixed by the position of `diagnostic`, and then its suggested fix."""
    yield str(Diagnostic(diagnostic.file, diagnostic.line, diagnostic.column, headline))
    if diagnostic.suggestion:
        yield f"  fix: {diagnostic.suggestion}"


def _build_diagnostic_fields(diagnostic: Diagnostic) -> dict[str, Any]:
    position = {"file": diagnostic.file, "line": diagnostic.line or None, "column": diagnostic.column or None}
    return {**position, "message": diagnostic.message, "fix": diagnostic.suggestion or None}
