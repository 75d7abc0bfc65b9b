"""Scratch git repositories."""

import os
import subprocess

ENVIRONMENT = {
    "PATH": os.environ["PATH"],
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    **{f"GIT_{role}_NAME": "Test" for role in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{role}_EMAIL": "test@example.com" for role in ("AUTHOR", "COMMITTER")},
}

# `main` has two commits. `merged` is at the first, and `topic` has a commit of its own, which adds `topic.txt`.
BASE_SCRIPT = """
git init -q -b main --template= . && mkdir src docs
for f in a.txt src/b.py src/c.py docs/d.md; do echo "$f" > $f; done; printf '*.log\\ncache/\\n' > .gitignore
git add -A && git commit -qm first && git branch merged
git checkout -qb topic && echo WORK99 > topic.txt && git add -A && git commit -qm topic && git checkout -q main
echo second >> docs/d.md && git commit -qam second
"""


def run_script(directory, script, check=True):
    """Run the bash `script` in `directory`, and return its output."""
    environment = ENVIRONMENT | {"GIT_CEILING_DIRECTORIES": str(directory.parent)}
    process = subprocess.run(
        ["bash", "-c", script], cwd=directory, env=environment, stdin=subprocess.DEVNULL, capture_output=True
    )
    assert not check or process.returncode == 0, process.stderr
    return process.stdout.decode(errors="replace")
