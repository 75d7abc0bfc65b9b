"""Reads a policy file and the files that it includes."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from gatekeeper.errors import Diagnostic, InputError, PolicyError, suggest_name
from gatekeeper.policy import shipped
from gatekeeper.policy.builder import PolicyBuilder
from gatekeeper.policy.checker import LoadedFile
from gatekeeper.policy.document import Document, read_text, sort_diagnostics
from gatekeeper.policy.model import Policy, SourceLocation
from gatekeeper.policy.overrides import apply_overrides
from gatekeeper.policy.schema import PolicyFile, get_placeholder

MAX_FILES = 100

Functions = Mapping[str, Callable[..., Any]]


def load_policy(
    path: str | os.PathLike[str], functions: Functions | None = None, sources: Mapping[str, str] | None = None
) -> Policy:
    """Load the policy at `path` with its includes, or raise PolicyError with every diagnostic.

    A file named in `sources` is taken from there, not from the disk.
    """
    reader = _read_policy_files(os.fspath(path), sources or {})
    if not reader.is_complete:
        raise PolicyError(sort_diagnostics(reader.diagnostics))
    policy_files = apply_overrides(reader.policy_files, reader.includes, reader.diagnostics)
    policy = PolicyBuilder(policy_files, functions or {}, reader.diagnostics).build_policy()
    policy.gate_files += (
        str(shipped.get_path(name).absolute()) for name in policy.sources if name not in reader.sources
    )
    return policy


def reread_policy(policy: Policy, path: str | os.PathLike[str] | None = None) -> Policy:
    """Load `path`, by default the main file of `policy`, with the application functions of `policy`."""
    functions = {name: function.apply for name, function in policy.names.functions.items()}
    return load_policy(path or next(iter(policy.sources)), functions)


def has_changed_sources(policy: Policy) -> bool:
    """Return whether a file of `policy` has changed. It compares text, since time and size can miss a change."""
    try:
        return any(read_text(shipped.get_path(file)) != text for file, text in policy.sources.items())
    except InputError:
        return True


def read_policy_sources(file: str) -> dict[str, str]:
    """Return the text of the policy `file` and of its includes, the main one first. Raise PolicyError if unreadable."""
    reader = _read_policy_files(file, {})
    if not reader.is_complete:
        raise PolicyError(sort_diagnostics(reader.diagnostics))
    return {loaded.document.file: loaded.document.text for loaded in reversed(reader.policy_files.values())}


def _read_policy_files(file: str, sources: Mapping[str, str]) -> "_IncludeReader":
    """Read `file`, a path or a shipped policy's name, and its includes. Return the reader that holds them."""
    reader = _IncludeReader(sources)
    exists = file in sources or os.path.isfile(file)  # noqa: PTH113 (Path's raises at a long name)
    reader.add_file(file if exists else shipped.resolve_name(file) or file, None, ())
    return reader


class _IncludeReader:
    """Reads a policy file and its includes, collecting diagnostics."""

    def __init__(self, sources: Mapping[str, str]) -> None:
        self.sources = sources
        # By absolute path. Each file comes after those that it includes.
        self.policy_files: dict[str, LoadedFile] = {}
        # By absolute path, the files that it includes, directly or not.
        self.includes: dict[str, set[str]] = {}
        self.diagnostics: list[Diagnostic] = []
        # False once a file is left unread, since whatever it declares would be reported as unknown.
        self.is_complete = True

    def add_file(self, file: str, included_at: SourceLocation | None, includers: tuple[str, ...]) -> None:
        """Read `file` and, recursively, its includes. `includers` holds the chain that led here, to detect cycles."""
        identity = os.path.abspath(file)  # noqa: PTH100 (the file may exist only in `sources`)
        if included_at and (identity in includers or len(self.includes) >= MAX_FILES):
            cause = "includes itself" if identity in includers else f"is past the limit of {MAX_FILES} files"
            self.diagnostics.append(included_at.create_diagnostic(f"'{file}' {cause}"))
            self.is_complete &= identity in includers
        elif identity not in self.includes:
            self.includes[identity] = set()
            if policy_file := self._read_file(file, included_at):
                for index, name in enumerate(policy_file.spec.include):
                    location = SourceLocation(policy_file.document, ("include", index))
                    self.add_file(shipped.resolve_include(name, including_file=file), location, (*includers, identity))
                self.policy_files[identity] = policy_file
            else:
                self.is_complete = False
        if includers and identity in self.policy_files:
            self.includes[includers[-1]] |= {identity, *self.includes[identity]}

    def _read_file(self, file: str, included_at: SourceLocation | None) -> LoadedFile | None:
        """Parse and validate one `file`, collecting its diagnostics. Return None if it is unusable."""
        try:
            document = Document(file, self.sources[file] if file in self.sources else read_text(shipped.get_path(file)))
        except InputError as error:
            for diagnostic in error.faults:
                if included_at and not diagnostic.line:
                    hint = suggest_name(Path(file).stem, shipped.list_names())
                    diagnostic = included_at.create_diagnostic(f"{diagnostic.file}: {diagnostic.message}", hint)
                self.diagnostics.append(diagnostic)
            return None
        spec = document.validate_with_recovery(PolicyFile, get_placeholder)
        self.diagnostics += document.diagnostics
        return LoadedFile(document, spec) if spec else None
