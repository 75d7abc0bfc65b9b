"""`path(s)`: a file path, compared after resolving symbolic links."""

import fnmatch
import os
import re
from collections.abc import Callable
from functools import lru_cache
from pathlib import PurePath
from typing import Any

from gatekeeper.expr import values
from gatekeeper.expr.parsed.lazy_field import LazyField
from gatekeeper.expr.parsed.registry import flatten_operands, matches_any_operand
from gatekeeper.expr.unknown import Unknown, UnparsedInput
from gatekeeper.expr.values import EvaluationError, ParsedValue
from gatekeeper.expr.view import View
from gatekeeper.matchers import paths

# The step cost of resolving a path on the file system.
_STEPS_TO_RESOLVE = 50
_STEPS_PER_COMPONENT = 4
_find_unsupported_glob_syntax = re.compile(r"\{[^/]*,[^/]*\}|[*?].*/\.\.(/|$)").search
_MIN_INDEXED_GLOBS = 3
_is_indexable_glob = re.compile(r"[\w.*/-]{1,128}", re.ASCII).fullmatch
_TOO_LONG = Unknown((UnparsedInput(f"the path is longer than the limit of {paths.MAX_PATH_LENGTH:,} characters"),))
_AMBIGUOUS_PARENT = Unknown((UnparsedInput("`..` follows a symbolic link, so tools resolve the path differently"),))
_AMBIGUOUS_NAME = Unknown((UnparsedInput("the glob matches a symbolic link's name but not its target"),))


class PathValue(ParsedValue):
    """A resolved path, as policy expressions see it."""

    kind = "a path"
    fields = frozenset(
        {"text", "written", "spellings", "name", "suffix", "parent", "parts", "exists", "is_dir", "is_file"}
    )
    methods = frozenset({"under", "matches"})
    text: str
    _file_type: str
    # Set by `parse_argument` if a symbolic link is on the way: the result of `spellings`.
    _link_spellings: "list[PathValue] | None" = None

    def __init__(self, view: View, written: str, resolved_path: paths.ResolvedPath, base: str | None = None) -> None:
        self._view, self._base = view, base
        self.written = written
        self.text, self._file_type, self._caseless = resolved_path
        self._names = paths.split_path(self.text)
        if self._caseless:
            self._names = paths.fold_names(self._names, self._caseless)

    @classmethod
    def check_operand(cls, method: str, constant: Any) -> None:
        """Raise EvaluationError if `constant` is not a valid directory for `under` or glob for `matches`."""
        check_constants(constant)
        if method == "under" and "*" in constant:
            raise EvaluationError("under() takes directories; for a glob, use matches()")
        if method == "matches" and _find_unsupported_glob_syntax(constant):
            raise EvaluationError("a glob has no {a,b}, and no `..` after a wildcard")

    @property
    def spellings(self) -> "list[PathValue]":
        """The resolved path and, if it differs because of a symbolic link, the unresolved path."""
        if self._link_spellings:
            return self._link_spellings
        if self.written == self.text:
            return [self]
        start = "" if self.written.startswith("~") else self._base or ""
        unresolved_path = os.path.normpath(os.path.join(start, self.written))  # noqa: PTH118 (it is quicker)
        if unresolved_path == self.text:
            return [self]
        return [self, PathValue(self._view, unresolved_path, (unresolved_path, "missing", self._caseless))]

    @property
    def exists(self) -> bool:
        return self._file_type != "missing"

    @property
    def is_dir(self) -> bool:
        return self._file_type == "directory"

    @property
    def is_file(self) -> bool:
        return self._file_type == "file"

    @LazyField
    def _folded_names(self) -> frozenset[str]:
        """The path's components, case-folded."""
        return frozenset(map(paths.fold_case, self._names))

    @property
    def parts(self) -> list[str]:
        """The components of the resolved path."""
        return list(self._names)

    @property
    def name(self) -> str:
        return self._names[-1] if len(self._names) > 1 else ""

    @property
    def suffix(self) -> str:
        return PurePath(*self._names).suffix

    @property
    def parent(self) -> "PathValue | Unknown":
        return parse(self._view, str(PurePath(self.text).parent))

    @property
    def key(self) -> str:
        """The resolved path, in canonical case if its file system ignores case."""
        return str(PurePath(*self._names)) if self._caseless else self.text

    def __str__(self) -> str:
        return self.text

    def under(self, *directories: Any) -> bool:
        """Return whether this path is equal to or inside any of `directories`."""
        return matches_any_operand(self._get_ancestor_depth, directories)  # type: ignore[arg-type]

    def matches(self, *globs: Any) -> bool:
        """Return whether the resolved path matches any of `globs`.

        Raise UnknownOperandError if only the name of a symbolic link to it matches.
        """
        candidates = globs if self._link_spellings else self._select_candidate_globs(globs)
        if matches_any_operand(self._matches_glob, candidates):
            return True
        if self._link_spellings and matches_any_operand(self._matches_link_name, globs):
            raise values.UnknownOperandError(_AMBIGUOUS_NAME)
        return False

    def _select_candidate_globs(self, globs: tuple[Any, ...]) -> tuple[Any, ...]:
        """Return `globs` without those that one combined test of the path's names rules out."""
        flattened = tuple(flatten_operands(globs))
        try:
            index = _index_globs(flattened) if len(flattened) >= _MIN_INDEXED_GLOBS else None
        except TypeError:  # an item is not hashable, so it is no string
            index = None
        if index is None:
            return globs
        matches_name, unindexed_globs = index
        self._view.consume_steps(len(flattened) * len(self._names) >> 3)
        # Folding can change the length of a name that is not ASCII, and with it what `?` matches.
        return globs if not self.text.isascii() or any(map(matches_name, self._names)) else unindexed_globs

    def _matches_link_name(self, glob: Any) -> bool:
        """Return whether `glob` has no base directory and matches the path before its links are resolved."""
        return _parse_glob(glob)[0] is None and self.spellings[-1]._matches_glob(glob)

    def _matches_glob(self, glob: Any) -> bool:
        """Return whether the resolved path matches `glob`. Raise EvaluationError if `glob` is empty or too long."""
        if not 0 < len(values.require_string(glob)) <= paths.MAX_PATH_LENGTH:
            raise EvaluationError(f"a glob must have 1 to {paths.MAX_PATH_LENGTH:,} characters")
        directory, pattern, literal_names = _parse_glob(glob)
        start = 0 if directory is None else self._get_ancestor_depth(directory)
        self._view.consume_steps(1 + (len(glob) + len(pattern) * len(self._names) >> 3))
        if start is None or not literal_names <= self._folded_names:
            return False
        return paths.matches_glob(pattern, self._names, start, self._caseless)

    def _get_ancestor_depth(self, directory: Any) -> int | None:
        """Return the component count of `directory`, which is positive, or None if this path is not under it."""
        directory_path = parse(self._view, directory)
        if not isinstance(directory_path, PathValue):
            raise values.UnknownOperandError(directory_path)
        depth = len(directory_path._names)
        return depth if self._names[:depth] == directory_path._names else None


@lru_cache(maxsize=64)
def _index_globs(globs: tuple[Any, ...]) -> tuple[Callable[[str], object], tuple[str, ...]] | None:
    """Return a predicate that some name of a path satisfies if one of `globs` matches, and the globs that it omits.

    Return None unless all of `globs` are strings.
    """
    if set(map(type, globs)) != {str}:
        return None
    expressions, unindexed_globs = ["(?!)"], []
    for glob in globs:
        if _is_indexable_glob(glob) and _parse_glob(glob)[0] is None:
            expressions.append(fnmatch.translate(_parse_glob(glob)[1][-1]))
        else:
            unindexed_globs.append(glob)
    # Most paths share their leading names.
    return lru_cache(maxsize=256)(re.compile("|".join(expressions), re.IGNORECASE).match), tuple(unindexed_globs)


@lru_cache(maxsize=512)
def _parse_glob(glob: str) -> tuple[str | None, tuple[str, ...], frozenset[str]]:
    """Return the base directory of `glob`, its remaining components, and those without wildcards.

    A path that lacks one of the literal components is rejected without matching.
    """
    directory, pattern = paths.split_glob(glob)
    return (
        directory,
        tuple(pattern),
        frozenset(paths.fold_case(name) for name in pattern if set(name).isdisjoint("*?[")),
    )


def check_constants(value: Any) -> None:
    """Raise EvaluationError if the constant path `value` is empty, too long or has a null character."""
    if not 0 < len(values.require_string(value)) <= paths.MAX_PATH_LENGTH or "\0" in value:
        raise EvaluationError(f"a path must have 1 to {paths.MAX_PATH_LENGTH:,} characters, none of them null")


def get_working_directory(view: View) -> str | None:
    """Return the context's `cwd` joined to its `workspace`, or whichever is set, or None."""
    context = view.context
    workspace, directory = context.get("workspace"), context.get("cwd")
    if directory is None or workspace is None or values.require_string(directory).startswith("~"):
        return None if (single_directory := directory or workspace) is None else values.require_string(single_directory)
    return _join_paths(values.require_string(workspace), directory)


@lru_cache(maxsize=64)
def _join_paths(first: str, second: str) -> str:
    return str(PurePath(first, second))


def parse(view: View, value: Any, base: str | None = None, *, follow_symlinks: bool = True) -> PathValue | Unknown:
    """Resolve the path `value`, relative to `base` or else the context's `cwd` or `workspace`."""
    if type(value) is not str:
        if isinstance(value, PathValue):
            return value
        values.require_string(value)
    if (cache := view.variables.get("paths")) is None:
        cache = view.variables["paths"] = _PathCache(view)
    return cache[value, base, follow_symlinks]


class _PathCache(dict[tuple[str, str | None, bool], PathValue | Unknown]):
    """By the arguments of `parse`, the paths of one decision. Rules compare many paths with the same directories."""

    def __init__(self, view: View) -> None:
        self._view, self._home = view, view.context.get("home")
        self._resolve_path = paths.PathResolver().resolve_path

    @LazyField
    def _working_directory(self) -> str | None:
        return get_working_directory(self._view)

    def __missing__(self, key: tuple[str, str | None, bool]) -> PathValue | Unknown:
        """Resolve the path in `key` on the file system, recording the result for the trace."""
        view, (text, base, follow_symlinks) = self._view, key
        if not text:
            raise EvaluationError("the path is empty")
        if len(text) > paths.MAX_PATH_LENGTH:
            return _TOO_LONG
        if not base and not paths.is_absolute(text) and (base := self._working_directory) is None and text[0] != "~":
            raise EvaluationError("a relative path needs `cwd` or `workspace` in the session's context")
        view.consume_steps(_STEPS_TO_RESOLVE + _STEPS_PER_COMPONENT * text.count("/"))
        resolution = view.call_builtin("path", self._resolve_path, text, base, self._home, follow_symlinks)
        path = self[key] = (
            Unknown((UnparsedInput(resolution or "the path cannot be resolved"),))
            if resolution is None or type(resolution) is str
            else PathValue(view, text, resolution, base)
        )
        return path


def parse_argument(view: View, value: Any) -> PathValue | Unknown:
    """Parse `value` for `path()`, whose tool may remove `..` before it resolves symbolic links, or afterwards."""
    parsed = parse(view, value)
    if parsed is value or not isinstance(parsed, PathValue) or len(spellings := parsed.spellings) == 1:
        return parsed
    if ".." in value.split("/"):
        prefix, separator, rest = value.partition("/") if value.startswith("~") else ("", "", value)
        normalized = parse(view, prefix + separator + os.path.normpath(rest))
        if not isinstance(normalized, PathValue) or normalized.text != parsed.text:
            return _AMBIGUOUS_PARENT
    # A new instance, since `parsed` is cached and shell() shares it.
    linked = PathValue(view, value, (parsed.text, parsed._file_type, parsed._caseless), parsed._base)
    linked._link_spellings = spellings
    return linked
