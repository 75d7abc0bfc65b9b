"""Replay a list of paths as one ordered stream of results, with secrets masked."""

import os
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from io import TextIOWrapper
from itertools import chain, groupby
from typing import Any

import orjson

from gatekeeper.errors import Diagnostic, GatekeeperError, InputError
from gatekeeper.matchers import secrets
from gatekeeper.matchers.redaction import Redactor
from gatekeeper.policy import document
from gatekeeper.replay import work_items
from gatekeeper.replay.cluster_settings import ClusterSettings
from gatekeeper.replay.conversations import replay_runs
from gatekeeper.replay.files import JsonDocument, read_documents, read_parts
from gatekeeper.replay.results import Entry, Result, RunStartEntry, get_entry_fields
from gatekeeper.replay.settings import Settings
from gatekeeper.replay.transcripts import parse_runs
from gatekeeper.replay.work_items import INPUT_SUFFIXES, YAML_SUFFIXES, WorkItem
from gatekeeper.tracing.locations import is_url, open_binary
from gatekeeper.tracing.masking import Masker

_MAX_REMEMBERED_DIAGNOSTICS = 10_000


def replay(paths: Iterable[str | os.PathLike[str]], settings: Settings) -> Iterator[Result]:
    """Yield the results of replaying each scenario, transcript, trace or directory in `paths`.

    Invalid input is yielded once as a Diagnostic, and the remaining input is still replayed.
    """
    reported: set[Diagnostic] = set()
    for result in _replay_paths([os.fspath(path) for path in paths], settings):
        if not isinstance(result, Diagnostic):
            yield result
        elif result not in reported:
            if len(reported) < _MAX_REMEMBERED_DIAGNOSTICS:
                reported.add(result)
            yield result


def _replay_paths(paths: list[str], settings: Settings) -> Iterator[Result]:
    """Yield the results for each of `paths` in order, and a diagnostic for a directory with no input."""
    with closing(_dispatch_work_items(list(work_items.list_work_items(paths)), settings)) as replayed:
        for path_index, group in groupby(replayed, lambda pair: pair[0].path_index):
            has_results, path = False, paths[path_index]
            for result in chain.from_iterable(results for _, results in group):
                has_results = True
                yield result
            if not has_results and work_items.is_directory(path):
                yield Diagnostic(
                    path, 0, 0, "the directory has nothing to replay", f"looked for {', '.join(INPUT_SUFFIXES)}"
                )


def _dispatch_work_items(
    items: list[WorkItem], settings: Settings
) -> Generator[tuple[WorkItem, Iterator[Result]], None, None]:
    """Yield each work item with its results, using worker processes if the input is large enough."""
    if isinstance(settings, ClusterSettings):
        from gatekeeper.replay.cluster import replay_on_cluster

        if settings.coverage is not None:
            raise GatekeeperError("coverage is counted in one process, so it cannot be combined with a scheduler")
        return replay_on_cluster(partial(_replay_and_mask, settings.detach_from_disk()), items, settings)
    if settings.jobs != 1 and (jobs := work_items.choose_worker_count(items, settings)) > 1:
        from gatekeeper.replay.workers import replay_in_parallel

        # The copy holds no compiled policy, which could not be sent to another process.
        return replay_in_parallel(
            partial(_replay_and_mask, replace(settings)), work_items.split_work_items(items, settings), jobs
        )
    return ((work_item, _replay_and_mask(settings, work_item)) for work_item in items)


def _replay_and_mask(settings: Settings, work_item: WorkItem) -> Iterator[Result]:
    """Replay `work_item`, and return its results with secrets and the policy's redactions masked."""
    redactor = None
    with suppress(InputError):  # replaying the work item reports an invalid policy
        redactor = settings.load_policy(settings.policy).redactor if settings.policy else None
    return _mask_results(_replay_work_item(work_item, settings), redactor)


def _replay_work_item(work_item: WorkItem, settings: Settings) -> Iterator[Result]:
    """Yield the results of `work_item`, read as runs, a rotated trace, YAML or JSON; errors as diagnostics."""
    try:
        if work_item.runs is not None:
            yield from replay_runs(work_item.file, work_item.runs, settings)
        elif work_item.event_files:
            runs = parse_runs(work_item.file, read_parts(work_item.event_files), settings.source_format)
            yield from replay_runs(work_item.file, runs, settings)
        elif work_item.older_parts:
            yield from _replay_trace_documents(
                work_item.file, read_parts([*work_item.older_parts, work_item.file]), settings
            )
        elif work_item.file.lower().endswith(YAML_SUFFIXES):
            yield from _replay_yaml_file(work_item.file, settings, work_item.in_directory)
        else:
            yield from _replay_json_file(work_item.file, settings)
    except InputError as error:
        yield from error.faults


def _replay_yaml_file(file: str, settings: Settings, in_directory: bool) -> Iterator[Result]:
    """Replay the scenario `file`. A policy file is reported, or skipped if it was found `in_directory`."""
    from gatekeeper.replay.scenarios.runner import replay_scenario
    from gatekeeper.replay.scenarios.schema import is_policy

    scenario = document.Document(file, _read_remote_text(file) if is_url(file) else document.read_text(file))
    if not is_policy(scenario):
        yield from replay_scenario(scenario, settings)
    elif not in_directory:
        yield Diagnostic(file, 0, 0, "this is a policy, not a scenario", "give it with --policy")


def _read_remote_text(url: str) -> str:
    """Return the UTF-8 text at `url`, up to one character past the limit, or raise InputError."""
    try:
        with TextIOWrapper(open_binary(url), encoding="utf-8-sig") as file:
            return file.read(document.MAX_CHARACTERS + 1)
    except (OSError, UnicodeDecodeError) as error:
        raise InputError.from_line(url, 0, f"cannot read the file: {getattr(error, 'strerror', error)}") from None


def _replay_json_file(file: str, settings: Settings) -> Iterator[Result]:
    """Replay `file` as a trace, scenario or transcript, depending on its first JSON value."""
    remaining, consumed = read_documents(file), []
    first_value: Any = None
    for item in remaining:
        consumed.append(item)
        if isinstance(item, JsonDocument):
            first_value = item.value
            break
    match work_items.detect_input_type(first_value):
        case "trace":
            return _replay_trace_documents(file, chain(consumed, remaining), settings)
        case "listed trace":
            events = (JsonDocument(consumed[-1].line, event) for event in first_value)
            return _replay_trace_documents(file, chain(consumed[:-1], events, remaining), settings)
        case "scenario":
            return _replay_yaml_file(file, settings, in_directory=False)
    return replay_runs(file, parse_runs(file, chain(consumed, remaining), settings.source_format), settings)


def _replay_trace_documents(
    file: str, documents: Iterable[JsonDocument | Diagnostic], settings: Settings
) -> Iterator[Result]:
    """Return the results of a trace: as recorded if `settings` allow that, or else decided again."""
    from gatekeeper.replay.traces.recorded import inspect_recorded_trace, read_recorded_trace
    from gatekeeper.replay.traces.runner import replay_trace

    if settings.as_recorded and not settings.policy and not settings.context:
        return (
            inspect_recorded_trace(file, documents, settings)
            if settings.inspect
            else read_recorded_trace(file, documents)
        )
    return replay_trace(file, documents, settings)


class _EntryMasker(Masker):
    """Replaces secrets with asterisks instead of digests."""

    def digest_secret(self, secret: str) -> str:
        """Return asterisks in place of `secret`."""
        return secrets.mask_with_stars(secret)

    def mask_entry(self, entry: Entry, redactor: Redactor | None) -> Entry:
        """Return `entry` with its secrets and whatever `redactor` matches masked."""
        encoded = self.encode_event(get_entry_fields(entry), redactor)
        if not encoded.endswith(b'"masked":true}'):
            return entry
        fields = orjson.loads(encoded)
        del fields["masked"]
        return replace(entry, **fields)


def _mask_results(results: Iterable[Result], redactor: Redactor | None) -> Iterator[Result]:
    """Yield `results` with secrets masked. Secrets are tracked per run, or across the sessions of a trace."""
    masker = _EntryMasker(None)
    for result in results:
        if isinstance(result, Diagnostic):
            yield replace(result, message=secrets.mask_text(result.message, secrets.mask_with_stars, labelled=False))
            continue
        # One run's password may be an ordinary word in the next. A trace's sessions interleave, so they share a masker.
        if isinstance(result, RunStartEntry) and result.run.source != "trace":
            masker = _EntryMasker(None)
        yield masker.mask_entry(result, redactor)
