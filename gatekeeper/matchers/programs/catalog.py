"""Look up the specification of a program in the shipped files and in a policy's own entries."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from pathlib import Path

import yaml

from gatekeeper.matchers.programs.model import Entry, ProgramSpec

# The entry that describes every program that has none.
FALLBACK_NAME = "(unknown)"
_split_entries = re.compile(r"^([^\s#][^\n]*?):(?= |$)", re.MULTILINE).split
_match_versioned_program = re.compile(r"(python|pip|perl|ruby|php|lua)[\d.]*|pypy3?").fullmatch


@cache
def index_shipped_entries() -> dict[str, list[str]]:
    """Return the YAML text of the shipped entries, by program name.

    Parsing every file would add tens of milliseconds to a new process, so an entry is parsed on first use.
    """
    index: dict[str, list[str]] = {}
    # Unlike `glob`, `iterdir` raises if the directory is unreadable. An empty index would make every program harmless.
    for file in sorted(path for path in Path(__file__).parent.iterdir() if path.suffix == ".yaml"):
        _, *parts = _split_entries(file.read_text(encoding="utf-8"))
        for names, text in zip(parts[::2], parts[1::2], strict=True):
            for name in names.split():
                index.setdefault(name, []).append(text)
    if not index:
        raise FileNotFoundError(f"no program specifications in {Path(__file__).parent}; reinstall gatekeeper")
    return index


@cache
def parse_shipped_entry(text: str) -> Entry:
    entry: Entry = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    return entry


class ProgramCatalog:
    """The shipped specifications, extended by `entries`: pairs of space-separated program names and settings."""

    def __init__(self, entries: Iterable[tuple[str, Entry]] = ()) -> None:
        self._own_entries: dict[str, list[Entry]] = {}
        for names, entry in entries:
            for name in names.split():
                self._own_entries.setdefault(name, []).append(entry)
        self.names = index_shipped_entries().keys() | self._own_entries.keys()
        self._globs = sorted(name for name in self.names if "*" in name)
        self.get_spec = lru_cache(maxsize=1024)(self._build_spec)

    def _build_spec(self, program: str) -> ProgramSpec:
        """Return the specification of `program`. Its `alias_of` is the canonical name, as `python` for `python3`."""
        versioned = _match_versioned_program(program)
        name = (versioned[1] or "python") if versioned else program
        name = "true" if name == ":" else name
        keys = [name] if name in self.names else [glob for glob in self._globs if fnmatchcase(name, glob)]
        spec = ProgramSpec(alias_of=name)
        for key in keys or [FALLBACK_NAME]:
            spec = self._merge_entries(spec, key, set())
        return spec

    def _merge_entries(self, spec: ProgramSpec, name: str, visited: set[str]) -> ProgramSpec:
        """Return `spec` merged with the entries of `name`, each after the entries that it inherits."""
        if name in visited:
            return spec
        visited.add(name)
        shipped_entries = map(parse_shipped_entry, index_shipped_entries().get(name, ()))
        for entry in (*shipped_entries, *self._own_entries.get(name, ())):
            if parent := entry.get("alias_of") or entry.get("extends"):
                spec = self._merge_entries(spec, parent, visited)
            spec = spec.merge_entry(entry)
        return spec


@cache
def get_shipped_catalog() -> ProgramCatalog:
    return ProgramCatalog()
