"""Times each optional policy feature through each interface, on a small and a large input."""

import random
import subprocess
import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path
from statistics import median
from string import ascii_lowercase

from benchmarks.measuring import format_figure, format_table
from benchmarks.performance.calls import measure_row
from benchmarks.performance.interfaces import INTERFACES
from benchmarks.performance.workloads import SEARCHES, Call, Workload, build_search_workload

REDACT = SEARCHES + "redact: [secrets, {kinds: [email, card]}]\n"
SEEN = SEARCHES + "  shown: {tools: buy, require: seen(args.sku)}\n"
COMPLETION = (
    SEARCHES.replace("{hits: the latest search's hits}", "{hits: {volatile: true}}")
    + "completion: {searched: {require: known(hits)}}\n"
)
PROVENANCE = """
include: [provenance]
tools:
  get_address: {read_only: true, labels: {untrusted: false}}
  send_question: {labels: {external: [to], untrusted: true}}
"""
GIT = "include: [git]\n"
ADDRESS = "support@example.com"


def generate_questions(word_count: int) -> Iterator[Call]:
    """Yield messages to a trusted address, each answered with `word_count` words of new, Zipf-distributed text."""
    rng = random.Random(1)
    vocabulary = ["".join(rng.choices(ascii_lowercase, k=rng.randint(2, 10))) for _ in range(20_000)]
    weights = [1 / rank for rank in range(1, len(vocabulary) + 1)]
    yield Call("get_address", {}, ADDRESS)
    for number in count():
        answer = " ".join(rng.choices(vocabulary, weights, k=word_count))
        yield Call("send_question", {"to": ADDRESS, "body": f"When does order {number} ship?"}, answer)


def generate_resets(repository: Path) -> Iterator[Call]:
    return (Call("Bash", {"command": f"git -C {repository} reset --hard"}, "") for _ in count())


def create_clean_repository(directory: Path, file_count: int) -> Path:
    repository = directory / f"repository{file_count}"
    for number in range(file_count):
        (file := repository / f"package{number // 100}" / f"module{number}.py").parent.mkdir(
            parents=True, exist_ok=True
        )
        file.write_text(f"value = {number}\n")
    git = ["git", "-C", repository, "-c", "user.name=benchmark", "-c", "user.email=benchmark@example.com"]
    for arguments in (["init", "-q"], ["add", "."], ["-c", "gc.auto=0", "commit", "-qm", "initial"]):
        subprocess.run([*git, *arguments], check=True)
    return repository


def build_feature_workloads(directory: Path) -> dict[str, list[Workload]]:
    """Return the small and the large workload of each feature. Repositories are created in `directory`."""
    searches = {"`redact`": REDACT, "`seen`": SEEN, "`volatile`, `completion`": COMPLETION}
    mail_tools = {"get_address": [], "send_question": ["to", "body"]}
    repositories = (create_clean_repository(directory, file_count) for file_count in (10, 10_000))
    return {
        **{name: [build_search_workload(policy, size) for size in (5, 500)] for name, policy in searches.items()},
        "`provenance`": [Workload(PROVENANCE, partial(generate_questions, size), mail_tools) for size in (150, 15_000)],
        "`git`": [Workload(GIT, partial(generate_resets, path), {"Bash": ["command"]}) for path in repositories],
    }


def generate_feature_tables(selector: str) -> Iterator[tuple[str, str]]:
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        features = build_feature_workloads(Path(directory))
        for name in (name for name in INTERFACES if selector in name and "no gate" not in name):
            measurements = measure_row(name, (workload for pair in features.values() for workload in pair))
            medians = [format_figure(median(measurement.seconds) * 1000) for measurement in measurements]
            rows.append([name, *map("{} / {}".format, medians[::2], medians[1::2])])
    yield "features", format_table(["interface", *features], rows)
