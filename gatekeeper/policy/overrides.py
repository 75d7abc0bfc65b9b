"""Removes the included rules and limits that an including file disables or overrides."""

from collections.abc import Collection, Iterator, Mapping

from gatekeeper.errors import Diagnostic, suggest_name
from gatekeeper.policy.checker import LoadedFile
from gatekeeper.policy.model import SourceLocation

_SECTIONS = ("rules", "limits", "completion")


def apply_overrides(
    policy_files: Mapping[str, LoadedFile], includes: Mapping[str, Collection[str]], diagnostics: list[Diagnostic]
) -> list[LoadedFile]:
    """Return `policy_files` without the entries that are disabled or overridden.

    `includes` holds the direct and indirect includes of each file. A file can remove entries only from those, so that
    one included file cannot weaken another. A name that matches no entry is added to `diagnostics`.
    """
    removed: dict[str, set[tuple[str, str]]] = {}
    for file, policy_file in policy_files.items():
        for name, sections, location in _list_removals(policy_file):
            entries = [
                (included, section, key)
                for included in includes[file]
                for section in sections
                for key in getattr(policy_files[included].spec, section)
            ]
            for included, section, key in entries:
                if key == name:
                    removed.setdefault(included, set()).add((section, key))
            if name not in (names := {key for _, _, key in entries}):
                message = f"no included file has '{name}' under {' or '.join(sections)}"
                diagnostics.append(location.create_diagnostic(message, suggest_name(name, names)))
    return [_remove_entries(policy_file, removed.get(file)) for file, policy_file in policy_files.items()]


def _list_removals(policy_file: LoadedFile) -> Iterator[tuple[str, tuple[str, ...], SourceLocation]]:
    """Yield each name that `policy_file` disables or overrides, the sections to search, and its location."""
    document, spec = policy_file
    for index, name in enumerate(spec.disable):
        yield name, _SECTIONS, SourceLocation(document, ("disable", index))
    for section in _SECTIONS:
        for name, entry in getattr(spec, section).items():
            if entry.override:
                yield name, (section,), SourceLocation(document, (section, name, "override"))


def _remove_entries(policy_file: LoadedFile, removed: Collection[tuple[str, str]] | None) -> LoadedFile:
    """Return a copy of `policy_file` without the (section, name) entries in `removed`."""
    if not removed:
        return policy_file
    document, spec = policy_file
    remaining = {
        section: {name: entry for name, entry in getattr(spec, section).items() if (section, name) not in removed}
        for section in _SECTIONS
    }
    return LoadedFile(document, spec.model_copy(update=remaining))
