"""Extract and run the code blocks of a documentation page."""

import os
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
GETTING_STARTED = ROOT / "docs/getting-started.md"
APPROVAL_ID = r"\b[0-9a-f]{16}\b"


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def get_file_name(block):
    """A block that opens with `# agent.py` is a file for the reader to save."""
    match = re.match(r"# (\w+\.py)\n", block)
    return match and match[1]


def run_console_blocks(page, directory, bin_directory):
    """Run the `console` blocks of `page` in `directory`, with executables from `bin_directory`."""
    for block in filter(get_file_name, find_code_blocks(page, "python")):
        (directory / get_file_name(block)).write_text(block, encoding="utf-8")
    environment = {"PATH": f"{bin_directory}{os.pathsep}{os.defpath}", "HOME": str(directory), "PYTHONUTF8": "1"}
    real_ids = {}
    for block in find_code_blocks(page, "console"):
        for command, expected_output in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
            if exported := re.fullmatch(r"export (\w+)=(\S+)", command):
                environment[exported[1]] = exported[2]
                continue
            resolved_command = re.sub(APPROVAL_ID, lambda match: real_ids[match[0]], command)
            result = subprocess.run(
                resolved_command, shell=True, cwd=directory, env=environment, capture_output=True, text=True
            )
            report = f"$ {resolved_command}\n{result.stdout}{result.stderr}"
            assert result.returncode in (0, 1) and "Traceback" not in result.stderr, report
            assert re.fullmatch(_build_output_pattern(expected_output), result.stdout, re.DOTALL), report
            real_ids.update(
                zip(re.findall(APPROVAL_ID, expected_output), re.findall(APPROVAL_ID, result.stdout), strict=False)
            )


def _build_output_pattern(expected_output):
    parts = re.split(r"^\.\.\.\n|\.\.\.", expected_output, flags=re.MULTILINE)
    return ".*".join(re.sub(APPROVAL_ID, lambda _: APPROVAL_ID, re.escape(part)) for part in parts)
