"""The files that a shell command accesses, resolved on the file system."""

from fnmatch import fnmatchcase
from typing import Any

from gatekeeper.expr import values
from gatekeeper.expr.parsed import paths
from gatekeeper.expr.parsed.registry import flatten_operands, matches_any_operand
from gatekeeper.expr.unknown import Unknown, UnparsedInput
from gatekeeper.expr.values import ParsedValue
from gatekeeper.expr.view import View
from gatekeeper.matchers import shell
from gatekeeper.matchers.paths import MAX_PATH_LENGTH
from gatekeeper.matchers.shell import UNKNOWN, disk

STEPS_TO_EXPAND = 5000
_STEPS_PER_FILE = 200
UNKNOWN_FILE_MESSAGE = "the file that the command uses cannot be determined"


def create_unparsed_unknown(text: str) -> Unknown:
    return Unknown((UnparsedInput(text),))


_SEARCH_LIMIT_EXCEEDED = create_unparsed_unknown(
    f"a search matches over {disk.MAX_MATCHES:,} files, or goes through over {disk.MAX_ENTRIES:,} names"
)


class FileValue(paths.PathValue):
    """A path that a command accesses, with the extent of the access below it."""

    fields = paths.PathValue.fields | {"whole", "below"}
    methods = paths.PathValue.methods | {"reaches"}

    def __init__(self, path: paths.PathValue, file: shell.FileAccess) -> None:
        vars(self).update(vars(path))
        self._file, self.whole = file, file.extent == "tree"

    def reaches(self, *targets: Any) -> bool:
        """Return whether this path is under one of `targets`, or the command recurses into one."""
        return self.under(*targets) or (
            self._file.extent != "file" and matches_any_operand(self._includes_descendant, targets)
        )

    @property
    def below(self) -> "FilesBelow":
        """The files that the command accesses under this directory."""
        return FilesBelow(self._view, self, self._file)

    def _includes_descendant(self, target: Any) -> bool:
        """Return whether `target` is under this path and passes the command's name filters."""
        target_path = paths.parse(self._view, target)
        if not isinstance(target_path, paths.PathValue):
            raise values.UnknownOperandError(target_path)
        file, components = self._file, target_path.parts[len(self._names) - 1 :]
        # A file of any name may be in the target, so a search's names do not narrow what it reads there.
        is_selected = file.is_read or (
            (not file.name_globs or _has_matching_name(components, file.name_globs))
            and not _has_matching_name(components[1:], file.excluded_globs)
        )
        return is_selected and target_path.under(self)


class FilesBelow(ParsedValue):
    """The files that a command accesses under a directory, searched only for the names a rule tests."""

    kind = "the files below a directory"
    methods = frozenset({"matches"})

    def __init__(self, view: View, directory: FileValue, file: shell.FileAccess) -> None:
        self._view, self._directory, self._file = view, directory, file

    def __str__(self) -> str:
        return f"{self._directory}/**"

    def matches(self, globs: Any, *exceptions: Any) -> bool:
        """Return whether an accessed file matches `globs` and none of `exceptions`."""
        if self._file.extent == "file" or not self._directory.is_dir:
            return False
        name_globs = [values.require_string(glob).rpartition("/")[2] for glob in flatten_operands((globs,))]
        exception_globs = list(map(values.require_string, flatten_operands(exceptions)))
        # An exception by name alone must not match a directory above this one.
        excluded_names, excluded_paths = (
            [glob for glob in exception_globs if "/" not in glob],
            [glob for glob in exception_globs if "/" in glob],
        )
        self._view.consume_steps(STEPS_TO_EXPAND)
        included_globs, excluded_globs = list(self._file.name_globs), [*excluded_names, *self._file.excluded_globs]
        matched_paths = self._view.call_external(
            "search", disk.search_directory, self._directory.text, name_globs, included_globs, excluded_globs
        )
        if matched_paths is None:
            raise values.UnknownOperandError(_SEARCH_LIMIT_EXCEEDED)

        def is_match(path: str) -> bool:
            """Return whether the found `path`, resolved or not, matches the globs and no excluded path."""
            (file,) = resolve_file(self._view, shell.FileAccess(path))
            if isinstance(file, Unknown):
                raise values.UnknownOperandError(file)
            return any(
                candidate.matches(globs) and not candidate.matches(excluded_paths) for candidate in file.spellings
            )

        return matches_any_operand(is_match, (matched_paths,))


def _has_matching_name(names: list[str], globs: tuple[str, ...]) -> bool:
    """Return whether any of `names` matches any of `globs`."""
    return any(fnmatchcase(name, glob) for name in names for glob in globs)


def resolve_file(view: View, file: shell.FileAccess) -> list[Any]:
    """Expand and resolve `file` on the file system, returning FileValues and Unknowns."""
    if UNKNOWN in file.path or len(file.path) > MAX_PATH_LENGTH:
        return [create_unparsed_unknown(UNKNOWN_FILE_MESSAGE)]
    # The pattern itself counts too: bash passes it on if nothing matches, and the line may yet make a match.
    path_texts = [shell.unmark_wildcards(file.path)]
    results: list[Any] = []
    if shell.is_glob(file.path):
        view.consume_steps(STEPS_TO_EXPAND)
        matches = view.call_external("glob", disk.expand_glob, shell.to_fnmatch_pattern(file.path))
        path_texts += matches or []
        results += [_SEARCH_LIMIT_EXCEEDED] if matches is None else []
    view.consume_steps(_STEPS_PER_FILE * len(path_texts))
    for text in path_texts:
        path = paths.parse(view, text, "/", follow_symlinks=file.follow_symlinks)
        if isinstance(path, Unknown):
            results.append(path)
        elif file.entry and (path.is_dir or not path.exists):
            results += resolve_file(view, file._replace(path=f"{text.rstrip('/')}/{file.entry}", entry=""))
            results += [] if path.is_dir else [FileValue(path, file)]
        else:
            results.append(FileValue(path, file))
    return results
