"""List the input files under a set of paths, detect their types, and split them into work items."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from gatekeeper.errors import Diagnostic, InputError
from gatekeeper.replay import transcripts
from gatekeeper.replay.files import JsonDocument, read_documents
from gatekeeper.replay.settings import Settings
from gatekeeper.replay.traces import is_event
from gatekeeper.replay.transcripts import openhands
from gatekeeper.tracing.locations import clear_listing_cache, convert_remote_errors, to_path
from gatekeeper.tracing.rotation import group_parts, split_part_name

YAML_SUFFIXES = (".yaml", ".yml")
INPUT_SUFFIXES = (
    *YAML_SUFFIXES,
    *(json + gzip for json in (".json", ".jsonl", ".ndjson") for gzip in ("", ".gz")),
    ".jsonl.zst",
    ".traj",
    ".eval",
)

# Smaller input is replayed faster without workers. Gzip shrinks transcripts by about this ratio.
_MIN_PARALLEL_BYTES, _GZIP_RATIO = 2 * 2**20, 16
_STEPS_PER_WORK_ITEM = 200


class WorkItem(NamedTuple):
    """A whole file, or a batch of parsed runs from a transcript."""

    file: str
    # The index of the input path that contains the file, and whether that path is a directory.
    path_index: int
    in_directory: bool
    runs: list[transcripts.Run | Diagnostic] | None = None
    # The rotated parts of a trace that precede `file`, oldest first.
    older_parts: tuple[str, ...] = ()
    # For an OpenHands conversation, `file` is a directory and these are the files of its events, in order.
    event_files: tuple[str, ...] = ()


def list_work_items(paths: list[str]) -> Iterator[WorkItem]:
    """Return a work item per file under `paths`; a trace and its rotated parts are one item."""
    items = list(_join_event_files(list(_expand_paths(paths))))
    streams = group_parts([item.file for item in items])
    return (item._replace(older_parts=tuple(streams[item.file][:-1])) for item in items if item.file in streams)


def _join_event_files(items: list[WorkItem]) -> Iterator[WorkItem]:
    """Yield `items`, with the files of each stored OpenHands conversation replaced by one item."""
    event_files: dict[str, list[tuple[int, str]]] = {}
    for match in filter(None, (openhands.match_event_file(item.file) for item in items)):
        event_files.setdefault(match[1], []).append((int(match[2]), match[0]))
    conversations = {
        directory: tuple(file for _, file in sorted(set(files)))
        for directory, files in event_files.items()
        if openhands.is_event(_read_first_value(min(files)[1]))
    }
    for item in items:
        match_ = openhands.match_event_file(item.file) or openhands.match_state_file(item.file)
        if not match_ or match_[1] not in conversations:
            yield item
        elif item.file == conversations[match_[1]][0]:
            yield item._replace(file=f"{match_[1]}events", event_files=conversations[match_[1]])


def _read_first_value(file: str) -> Any:
    """Return the first JSON document in `file`, or None if it has none."""
    return next((item.value for item in read_documents(file) if isinstance(item, JsonDocument)), None)


def _expand_paths(paths: list[str]) -> Iterator[WorkItem]:
    """Yield a work item for each file in `paths` and each input file in their directories.

    A directory with no input gives one empty item. Raise InputError if one cannot be listed.
    """
    for path_index, path in enumerate(paths):
        clear_listing_cache(path)
        try:
            with convert_remote_errors():
                files = list(_find_input_files(path)) if is_directory(path) else None
        except OSError as error:
            raise InputError.from_line(path, 0, f"cannot be listed: {error.strerror}") from None
        if files is None:
            yield WorkItem(path, path_index, in_directory=False)
        else:
            items = [WorkItem(file, path_index, in_directory=True) for file in files]
            yield from items or [WorkItem(path, path_index, in_directory=True, runs=[])]


def is_directory(location: str) -> bool:
    """Return whether the path or URL `location` is a directory. An HTTP URL never is."""
    # Over HTTP every page with links would count as one.
    return not location.lower().startswith(("http://", "https://")) and to_path(location).is_dir()


def _find_input_files(directory: str) -> Iterator[str]:
    """Yield the sorted, non-hidden files below `directory` that have an input suffix, rotated or not."""
    root = to_path(directory)
    for path in sorted(root.rglob("*"), key=lambda path: path.parts):
        hidden = any(part.startswith(".") for part in path.relative_to(root).parts)
        name = path.name.lower()
        is_input = name.endswith(YAML_SUFFIXES) or split_part_name(name)[0].endswith(
            INPUT_SUFFIXES[len(YAML_SUFFIXES) :]
        )
        if is_input and not hidden and not path.is_dir():
            yield str(path)


def detect_input_type(first_value: Any) -> Literal["trace", "listed trace", "scenario", "transcript"]:
    """Return the type of a JSON file from `first_value`, its first valid document."""
    if is_event(first_value):
        return "trace"
    if isinstance(first_value, list) and first_value and is_event(first_value[0]):  # as `jq --slurp` leaves a trace
        return "listed trace"
    if isinstance(first_value, dict) and "steps" in first_value:
        from gatekeeper.replay.scenarios.schema import ScenarioFile

        if first_value.keys() <= ScenarioFile.model_fields.keys():
            return "scenario"
    return "transcript"


def choose_worker_count(items: list[WorkItem], settings: Settings) -> int:
    """Return how many processes should replay `items`; 1 means this process alone."""
    names = [item.file for item in items]
    # A pipe can be read only once, and perhaps only by this process.
    has_pipe = any(Path(name).is_fifo() or name.startswith("/dev/") for name in [*names, settings.policy or ""])
    if settings.coverage is not None or has_pipe or sum(map(estimate_decompressed_size, names)) < _MIN_PARALLEL_BYTES:
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    job_count = settings.jobs or cores
    return job_count if any(_is_splittable(name, settings) for name in names) else min(job_count, len(items))


def split_work_items(items: Iterable[WorkItem], settings: Settings, min_bytes: int | None = None) -> Iterator[WorkItem]:
    """Yield `items`, splitting each transcript of at least `min_bytes` into batches of its independent runs."""
    for item in items:
        if item.older_parts or not _is_splittable(item.file, settings, min_bytes):
            yield item
            continue
        runs: list[transcripts.Run | Diagnostic] = []
        step_count = 0
        for run in transcripts.read_runs(item.file, settings.source_format):
            runs.append(run)
            step_count += 1 if isinstance(run, Diagnostic) else 1 + len(run.steps)
            if step_count >= _STEPS_PER_WORK_ITEM:
                yield item._replace(runs=runs)
                runs, step_count = [], 0
        yield item._replace(runs=runs)


def _is_splittable(file: str, settings: Settings, min_bytes: int | None = None) -> bool:
    """Return whether `file` is a transcript of at least `min_bytes`, and `settings` has a policy for it."""
    if (
        settings.policy is None
        or file.lower().endswith(YAML_SUFFIXES)
        or estimate_decompressed_size(file) < (min_bytes or _MIN_PARALLEL_BYTES)
    ):
        return False
    return detect_input_type(_read_first_value(file)) == "transcript"


def estimate_decompressed_size(file: str) -> int:
    """Return the approximate size of the content of `file`, or 0 if it is no readable regular file."""
    path = to_path(file)
    with suppress(OSError), convert_remote_errors():
        return path.stat().st_size * (_GZIP_RATIO if path.suffix == ".gz" else 1) if path.is_file() else 0
    return 0
