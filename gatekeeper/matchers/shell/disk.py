"""Expand globs and search directories on the file system. Results are None if a limit is exceeded."""

import os
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase, translate
from functools import lru_cache

MAX_MATCHES = 1000
MAX_ENTRIES = 20_000


def _scan_directory(directory: str) -> Iterator[os.DirEntry[str]]:
    """Yield the entries of `directory`; none if it is unreadable."""
    try:
        with os.scandir(directory) as entries:
            yield from entries
    except OSError:
        return


def expand_glob(pattern: str) -> list[str] | None:
    """Return the sorted paths that match the absolute glob `pattern`, or None past a limit."""
    matches, entry_count = ["/"], 0
    for component in filter(None, os.path.expanduser(pattern).split("/")):  # noqa: PTH111
        if not any(wildcard in component for wildcard in "*?["):
            matches = [f"{directory.rstrip('/')}/{component}" for directory in matches]
            continue
        directories, matches = matches, []
        for entry in (entry for directory in directories for entry in _scan_directory(directory)):
            entry_count += 1
            if fnmatchcase(entry.name, component) and (component[0] == "." or entry.name[0] != "."):
                matches.append(entry.path)
            if entry_count > MAX_ENTRIES or len(matches) > MAX_MATCHES:
                return None
    return sorted(path + "/" * pattern.endswith("/") for path in matches if os.path.lexists(path))


@lru_cache(maxsize=32)
def _compile_globs(globs: tuple[str, ...], flags: int = 0) -> Callable[[str], object]:
    """Return a predicate for names that match any of `globs`."""
    return re.compile("|".join(map(translate, globs)) or "(?!)", flags).match


def search_directory(
    root: str, name_globs: Sequence[str], included_globs: Sequence[str], excluded_globs: Sequence[str]
) -> list[str] | None:
    """Return the paths below `root` whose name matches `name_globs`, or None past a limit.

    Symbolic links are returned too, since their target may match. Files must also match `included_globs`, if any.
    Entries that match `excluded_globs` are neither entered nor returned.
    """
    matches_name, is_included = (
        _compile_globs(tuple(name_globs), re.IGNORECASE),
        _compile_globs(tuple(included_globs) or ("*",), re.IGNORECASE),
    )
    is_excluded = _compile_globs(tuple(excluded_globs))
    matches, pending, entry_count = list[str](), deque([root]), 0
    while pending:
        for entry in _scan_directory(pending.popleft()):
            entry_count += 1
            if entry_count > MAX_ENTRIES or len(matches) > MAX_MATCHES:
                return None
            if is_excluded(entry.name):
                continue
            if is_directory := entry.is_dir(follow_symlinks=False):
                pending.append(entry.path)
            if (matches_name(entry.name) or entry.is_symlink()) and (is_directory or is_included(entry.name)):
                matches.append(entry.path)
    return sorted(matches)
