"""Resolve paths on the local file system, and compare resolved paths with each other and globs."""

import errno
import os
import re
import stat
import string
import unicodedata
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import lru_cache, reduce
from itertools import islice
from operator import methodcaller
from pathlib import PurePath
from typing import Any, TypeAlias

MAX_PATH_LENGTH = 4096
MAX_LINKS = 40

_IS_POSIX = os.name == "posix"
_has_wildcard = re.compile(r"[*?\[]").search
_is_normalized = re.compile(r"(?:/(?!\.(?:/|\Z))[^/]++)++" if _IS_POSIX else "(?!)").fullmatch
is_absolute = methodcaller("startswith", "/") if _IS_POSIX else lambda path: PurePath(path).is_absolute()
_has_tilde_prefix = re.compile(r"~[\w.+-]*(/|$)").match
# These name a stream of whichever process opens them, so they are not followed.
_is_process_stream = re.compile(r"/dev/(std(in|out|err)|fd/\d+)").fullmatch
_RELATIVE_NAMES = frozenset({"", ".", ".."})
_PROCESS_DIRECTORIES = ("/dev", "/proc")
_PROC_SELF_PATHS = ("/proc/self", "/proc/thread-self")
# Under /proc/self, these depend on the process that opens them, so the gate cannot resolve them.
_PROCESS_DEPENDENT_ENTRIES = frozenset({"cwd", "root", "fd", "exe", "map_files", ".."})
_KINDS = {stat.S_IFDIR: "directory", stat.S_IFLNK: "link"}
_SWAP_CASE = str.maketrans(string.ascii_letters, string.ascii_letters.swapcase())
_MAX_CASE_PROBE_ENTRIES = 64
_MAX_PROBED_DIRECTORIES = 1024
_ignores_case_by_version: dict[tuple[object, ...], bool] = {}
_TOO_MANY_LINKS = f"the path goes through more than the limit of {MAX_LINKS} links"

# A path resolved on the file system, as plain data that a trace can store: the real path; "file", "directory" or
# "missing"; and the indices of the components whose parent directory ignores case.
ResolvedPath: TypeAlias = Sequence[Any]


class _Entry(dict[str, "_Entry"]):
    """One name on the file system. By name, it holds the entries below it, each read on first access."""

    __slots__ = ("case_insensitive_indices", "kind", "path", "version")
    path: str
    # "file", "directory", "link" or "missing".
    kind: str
    # It changes whenever the entry does. Empty if the entry is missing.
    version: tuple[object, ...]
    case_insensitive_indices: tuple[int, ...]

    def __missing__(self, name: str) -> "_Entry":
        """Read the entry `name`, and probe whether this directory ignores case, since mounts may differ."""
        path, indices = f"{self.path.rstrip(os.sep)}{os.sep}{name}", self.case_insensitive_indices
        status = ignores_case = None
        if self.version:
            status = _lstat_or_none(path)
            if (ignores_case := _ignores_case_by_version.get(self.version)) is None:
                ignores_case = _probe_directory(self, name)
        if ignores_case or (indices and ignores_case is None):
            index = len(split_path(self.path))
            # A directory with no entry to probe is assumed to behave like its parent.
            indices += (index,) if ignores_case or indices[-1] == index - 1 else ()
        child = self[name] = _create_entry(path, status, indices)
        return child


def _create_entry(path: str, status: os.stat_result | None, case_insensitive_indices: tuple[int, ...] = ()) -> _Entry:
    """Return the entry for `path`, whose `status` is None if it is missing. This is faster than an `__init__`."""
    entry = _Entry()
    entry.path, entry.case_insensitive_indices = path, case_insensitive_indices
    if status is None:
        entry.kind, entry.version = "missing", ()
    else:
        entry.kind = _KINDS.get(stat.S_IFMT(status.st_mode), "file")
        entry.version = path, status.st_dev, status.st_ino, status.st_ctime_ns
    return entry


class PathResolver:
    """Resolves the paths of one decision, reading each distinct prefix from the file system once."""

    def __init__(self) -> None:
        # Read on first use, since a replay takes its paths from the trace.
        self._root: _Entry | None = None
        self._default_home: str | None = None

    def resolve_path(
        self, raw_path: str, base: str | None, home: str | None, follow_symlinks: bool = True
    ) -> ResolvedPath | str | None:
        """Resolve `raw_path` against `base` and `home`; return the result, an error message or None.

        Unless `follow_symlinks` is set, a symbolic link in the last component is not followed.
        """
        try:
            path = self._expand_tilde(raw_path, home) if raw_path[0] == "~" else raw_path
            if not is_absolute(path):
                path = os.path.join(self._expand_tilde(base or "", home), path)  # noqa: PTH118 (keeps a trailing slash)
                if not is_absolute(path):
                    return None
            if "\0" in path or len(path) > MAX_PATH_LENGTH:
                return None
            entry = self._resolve_symlinks(path, follow_symlinks) if _IS_POSIX else _resolve_natively(path)
            entry.path.encode()  # a link may resolve to a name that is not valid UTF-8
        except (OSError, ValueError) as error:
            return _TOO_MANY_LINKS if getattr(error, "errno", None) == errno.ELOOP else None
        return [entry.path, "file" if entry.kind == "link" else entry.kind, [*entry.case_insensitive_indices]]

    def _expand_tilde(self, raw_path: str, home: str | None) -> str:
        """Expand a leading `~` in `raw_path` to `home`, or `~user` to that user's home; raise ValueError if unknown."""
        if raw_path[:2] in ("~", "~/"):
            if not home and _IS_POSIX:
                home = self._default_home = self._default_home or os.environ.get("HOME")
            if home:
                return home + raw_path[1:]
        elif not _has_tilde_prefix(raw_path):
            return raw_path
        if (expanded := os.path.expanduser(raw_path)) == raw_path:  # noqa: PTH111
            raise ValueError("no such user")
        return expanded

    def _resolve_symlinks(self, path: str, follow_symlinks: bool) -> _Entry:
        """Return the entry that `path` names. Unlike `os.path.realpath`, raise on a loop or inaccessible entry."""
        if self._root is None:
            self._root = _create_entry("/", _lstat_or_none("/"))
        entry, link_count = self._root, 0
        parents: list[_Entry] = []
        pending = path.split("/")[:0:-1]
        while pending:
            name = pending.pop()
            if name in _RELATIVE_NAMES:
                entry = parents.pop() if name == ".." and parents else entry
                continue
            if entry.path in _PROCESS_DIRECTORIES and (stream := _get_process_stream(f"{entry.path}/{name}", pending)):
                entry = _create_entry(stream, None)
                entry.kind = "file"
                break
            if not (entry.version or entry.case_insensitive_indices) and _RELATIVE_NAMES.isdisjoint(pending):
                # Nothing below a missing entry needs reading.
                return _create_entry("/".join([entry.path, name, *reversed(pending)]), None)
            child = entry[name]
            # After a trailing slash a name is pending, so the link before it is followed.
            if child.kind != "link" or not (pending or follow_symlinks) or child.path in _PROC_SELF_PATHS:
                parents.append(entry)
                entry = child
            elif (link_count := link_count + 1) > MAX_LINKS:
                raise OSError(errno.ELOOP, "too many links")
            else:
                target = os.readlink(child.path)  # noqa: PTH115
                if target.startswith("/"):
                    entry, parents = self._root, []
                pending += reversed(target.split("/"))
        return entry


def _resolve_natively(path: str) -> _Entry:
    """Return the entry that `path` names on a system other than POSIX."""
    anchor, *names = PurePath(os.path.realpath(path)).parts
    return reduce(_Entry.__getitem__, names, _create_entry(anchor, _lstat_or_none(anchor)))


def _get_process_stream(path: str, pending: list[str]) -> str | None:
    """Return `path` joined to the reversed names `pending` if that is a process's stream, such as `/dev/stdin`.

    Raise ValueError if it is any other path that depends on the process that opens it.
    """
    full_path = "/".join([path, *(name for name in reversed(pending) if name not in ("", "."))])
    if _is_process_stream(full_path):
        return full_path
    if path == "/dev/fd" or (path in _PROC_SELF_PATHS and not _PROCESS_DEPENDENT_ENTRIES.isdisjoint(pending)):
        raise ValueError("it depends on the process that opens it")
    return None


def _lstat_or_none(path: str) -> os.stat_result | None:
    """Return `os.lstat(path)`, or None if `path` does not exist. Other errors propagate."""
    try:
        return os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def _probe_directory(directory: _Entry, name: str) -> bool | None:
    """Return whether `directory` ignores case, by its entry `name` or else another, or None if no entry shows it.

    A result is kept under the directory's version, which changes whenever the directory does.
    """
    if (result := _probe_case_insensitivity(directory.path, name)) is None:
        entries = _list_entry_names(directory.path, _MAX_CASE_PROBE_ENTRIES)
        results = (_probe_case_insensitivity(directory.path, entry) for entry in entries)
        result = next((result for result in results if result is not None), None)
    if result is not None:
        if len(_ignores_case_by_version) >= _MAX_PROBED_DIRECTORIES:
            _ignores_case_by_version.clear()
        _ignores_case_by_version[directory.version] = result
    return result


def _probe_case_insensitivity(directory: str, name: str) -> bool | None:
    """Return whether `directory` ignores case, or None if the entry `name` cannot show it."""
    swapped_name = name.translate(_SWAP_CASE)
    if swapped_name == name or _lstat_or_none(f"{directory}/{name}") is None:
        return None
    if _lstat_or_none(f"{directory}/{swapped_name}") is None:
        return False
    return not {name, swapped_name} <= set(_list_entry_names(directory, None))


def _list_entry_names(directory: str, max_count: int | None) -> list[str]:
    """Return the names of up to `max_count` entries of `directory`, or [] if it is unreadable."""
    try:
        with os.scandir(directory) as entries:
            return [entry.name for entry in islice(entries, max_count)]
    except OSError:
        return []


def fold_case(text: str) -> str:
    """Return `text` in NFC and case-folded, for case-insensitive comparison."""
    return unicodedata.normalize("NFC", text).casefold()


def fold_names(names: Sequence[str], case_insensitive_indices: Sequence[int]) -> tuple[str, ...]:
    """Return `names`, case-folded at `case_insensitive_indices`."""
    caseless = set(case_insensitive_indices)
    return tuple(fold_case(name) if index in caseless else name for index, name in enumerate(names))


@lru_cache(maxsize=1024)
def split_path(path: str) -> tuple[str, ...]:
    return ("/", *path.split("/")[1:]) if _is_normalized(path) else PurePath(path).parts


def split_glob(pattern: str) -> tuple[str | None, list[str]]:
    """Split `pattern` into its literal base directory and its remaining components.

    The directory is None if the pattern matches at any depth.
    """
    first, *rest = pattern.split("/")
    names = [first, *(name for name in rest if name not in ("", "."))]
    if names[0] == "**" or (not any(rest) and first not in ("", "~", ".", "..")):
        return None, ["**", *names]
    literal_count = next((index for index, name in enumerate(names) if _has_wildcard(name)), len(names))
    return "/".join(names[:literal_count]) or ("/" if literal_count else "."), names[literal_count:]


def matches_glob(
    pattern: Sequence[str], names: Sequence[str], start: int, case_insensitive_indices: Sequence[int]
) -> bool:
    """Return whether `pattern` matches a prefix of `names[start:]`. `**` matches any number of names."""
    next_indices, folded_indices = {start}, set(case_insensitive_indices)
    for component in pattern:
        if component == "**":
            next_indices = set(range(min(next_indices), len(names) + 1))
        else:
            variants = (component, fold_case(component))
            next_indices = {
                index + 1
                for index in next_indices
                if index < len(names) and fnmatchcase(names[index], variants[index in folded_indices])
            }
        if not next_indices:
            return False
    return True
