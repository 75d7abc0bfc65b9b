"""Compare the `git` policy with real git: python -m benchmarks.git_losses [--trials N] [--seed N].

Each trial plants uniquely marked work in a scratch repository, asks the gate about a random command, runs the command
on a copy, and searches the files, the index, the stash, every ref and main's reflog for the markers.
"""

import argparse
import random
import shutil
import tempfile
from collections import Counter
from pathlib import Path
from re import findall
from typing import NamedTuple

from gatekeeper import Gate
from tests.support.git_repositories import BASE_SCRIPT, run_script

# In the order in which they are applied. WORK is replaced by a unique marker.
CHANGES = [
    "git checkout -q topic && echo WORK >> topic.txt && git commit -qam more && git checkout -q main",
    "echo WORK >> src/c.py && git stash -q",
    "echo WORK >> a.txt",
    "echo WORK >> src/b.py",
    "echo WORK >> src/c.py && git add src/c.py",
    "echo WORK > src/added.py && git add src/added.py",
    "rm docs/d.md",
    "touch .gitignore",
    "echo WORK > notes.txt",
    "echo WORK > 'src/new é.py'",
    "echo WORK > topic.txt",
    "mkdir drafts && echo WORK > drafts/e.txt",
    "mkdir empty",
    "echo WORK > run.log",
    "mkdir cache && echo WORK > cache/f",
]
COMMANDS = """
git reset --hard | git reset --har HEAD | git reset -q --hard topic | git reset --hard merged
git reset | git reset --keep
git reset --merge | git -C src reset --hard | cd src && git checkout . | git checkout -- . | git checkout a.txt
git checkout src | git checkout HEAD -- src | git checkout HEAD src/c.py | git checkout topic -- . | git checkout topic
git checkout -f | git checkout -f topic | git checkout -fb new | git checkout -b new | git checkout -- '*.py'
git checkout -- src/*.py | git checkout docs/d.md | git switch topic | git switch -f topic
git switch --discard-changes merged | git restore . | git restore --staged . | git restore -SW src
git restore --source=topic . | git restore -s merged a.txt | git restore :/ ':!src' | git clean -f | git clean -fd
git clean -fdx | git clean -fx | git clean -fdX | git clean -nd | git clean -f src | git clean -f drafts
git clean -fd -e '*.txt' | git -C src clean -f | git clean -fdx -e cache | git rm -rf src | git rm -r src
git rm -f a.txt | git rm -r --cached src | git checkout-index -fa | git read-tree --reset -u HEAD | git stash drop
git stash clear | git stash drop 'stash@{0}' | git branch -D topic | git branch -D merged | git branch -d topic
git branch -df topic | git branch -M merged topic | git update-ref -d refs/heads/topic | rm -rf src | rm a.txt
rm -rf ./* | rm -r docs | find . -name '*.py' -delete | bash -c 'git reset --hard' | git -c alias.x='reset --hard' x
"""
PREFIXES = [""] * 8 + [
    "git stash && ",
    "git stash -u && ",
    "git stash push --all && ",
    "git commit -qam save && ",
    "git add -A && git commit -qm save && ",
    "git add -A && ",
    "git stash && git stash pop && ",
    "git status && ",
]
_LIST_CONTENT = """
grep -rh WORK --exclude-dir=.git .; git grep -h --cached WORK
git grep -h WORK $(git rev-list --all $(git stash list --format=%H) $(git rev-list -g main)) --
"""


class Trial(NamedTuple):
    changes: list[str]
    command: str
    # "passed", "blocked", "missed" (allowed, and work was lost) or "needless" (blocked, and none would have been).
    result: str
    # For a remedy with steps: whether the command was allowed after them, and whether any work was then lost.
    remedy_result: str


def _find_markers(directory: Path) -> set[str]:
    return set(findall(r"WORK\d+", run_script(directory, _LIST_CONTENT, check=False)))


def _run_trial(gate: Gate, directory: Path, changes: list[str], command: str) -> Trial:
    repository, copy = directory / "repository", directory / "copy"
    run_script(repository, "\n".join(["set -e", *(c.replace("WORK", f"WORK{i}") for i, c in enumerate(changes))]))
    markers = _find_markers(repository)
    session = gate.session(context={"workspace": str(repository)})
    decision = session.preview("Bash", {"command": command})
    steps = decision.remedy.steps if decision.remedy else ()
    shutil.copytree(repository, copy)
    run_script(copy, "git status")  # refreshes the index, since the copies are new files
    run_script(copy, command, check=False)
    loses_work = _find_markers(copy) != markers
    result = ("missed" if loses_work else "passed") if decision.allowed else "blocked" if loses_work else "needless"
    for step in steps:
        session.record(session.check(step.tool, step.args), run_script(repository, step.args["command"]))
    if not steps:
        return Trial(changes, command, result, "")
    if not session.preview("Bash", {"command": command}).allowed:
        return Trial(changes, command, result, "still blocked")
    run_script(repository, command, check=False)
    return Trial(changes, command, result, "kept" if _find_markers(repository) == markers else "lost")


def run_trials(count: int, seed: int, directory: Path) -> list[Trial]:
    """Run `count` random trials in the empty `directory`, cycling through the commands."""
    generator, gate = random.Random(seed), Gate("git")
    commands = [command for line in COMMANDS.strip().splitlines() for command in line.split(" | ")]
    generator.shuffle(commands)
    (directory / "base").mkdir()
    run_script(directory / "base", BASE_SCRIPT)
    trials = []
    for index in range(count):
        shutil.copytree(directory / "base", directory / "trial/repository")
        share = generator.choice((0.15, 0.4))
        changes = [change for change in CHANGES if generator.random() < share]
        command = generator.choice(PREFIXES) + commands[index % len(commands)]
        trials.append(_run_trial(gate, directory / "trial", changes, command))
        shutil.rmtree(directory / "trial")
    return trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        trials = run_trials(options.trials, options.seed, Path(directory))
    for trial in trials:
        if trial.result in ("missed", "needless") or trial.remedy_result not in ("", "kept"):
            print(trial.result, trial.remedy_result, trial.command, trial.changes, sep=" | ")
    print(dict(Counter(trial.result for trial in trials)), dict(Counter(trial.remedy_result for trial in trials)))


if __name__ == "__main__":
    main()
