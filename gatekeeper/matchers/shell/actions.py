"""Derive one program's file accesses, network use and executed code from its arguments."""

import posixpath
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Literal

from gatekeeper.matchers.programs.model import OperandKind, ProgramSpec
from gatekeeper.matchers.shell.effects import (
    CURRENT_DIRECTORY,
    ProgramEffects,
    build_search_accesses,
    extract_subcommand,
    join_words,
    quote_shell_word,
    to_file_accesses,
)
from gatekeeper.matchers.shell.model import (
    UNKNOWN,
    FileAccess,
    ShellText,
    unmark_wildcards,
)
from gatekeeper.matchers.shell.options import ParsedArguments
from gatekeeper.matchers.shell.runners import (
    handle_fd,
    handle_generic_program,
    handle_interpreter,
    handle_multiplexer,
    handle_windows_shell,
)
from gatekeeper.matchers.shell.subcommands import pop_operand, select_subcommand

_is_remote_path = re.compile(r"[^/:]+:").match
_CLOUD_COPY_VERBS = frozenset({"cp", "copy", "mv", "move", "sync", "rsync", "upload-batch"})
_TRANSFER_VERBS = _CLOUD_COPY_VERBS | {"gist", "upload", "put-object", "create", "api", "base64", "enc", "rsa", "pkey"}
_REPORT_ONLY_FLAGS = frozenset({"--check", "--check-only", "--diff", "--help", "--version"})
# sed's `w` and `r` commands and the `w` flag of `s`.
_SED_FILE = re.compile(
    r"(?:^|[;{]|(?<!\\)[/|#][gpiI]{0,3})[ \d,$]{0,24}([wWrR]) +([^\s;]+)$|^([wr])(/\S+)$", re.MULTILINE
)
_SED_COMMAND = re.compile(r"^[\d$]*e (.+)")
_AWK_FILE = re.compile(r'(>|getline[ \w]{0,40}<) *"([^"\n]{1,4096})"')


def _add_exclusions(accesses: list[FileAccess], globs: Iterable[ShellText]) -> list[FileAccess]:
    """Return `accesses` with `globs` added to the names that each one excludes."""
    excluded_globs = tuple(unmark_wildcards(glob.text) for glob in globs)
    return [file._replace(excluded_globs=file.excluded_globs + excluded_globs) for file in accesses]


def analyze_program(spec: ProgramSpec, words: list[ShellText], stdin: ShellText) -> tuple[ProgramEffects, ProgramSpec]:
    """Return the effects of running the program `spec` with `words`, and the specification of its subcommand."""
    if spec.operands == "tar" and words and words[0].text.isalpha():
        words = _expand_tar_options(words)
    if spec.single_dash:
        words = [word._replace(text=f"-{word.text}") if re.match(r"-\w\w", word.text) else word for word in words]
    if spec.alias_of == "cargo" and words and words[0].text.startswith("+"):  # a toolchain
        words = words[1:]
    spec, rest = select_subcommand(spec, words)
    is_interpreter = spec.operands == "interpreter"
    args = ParsedArguments(words, spec.options, in_order=is_interpreter and spec.alias_of != "perl")
    action = ProgramEffects(spec.alias_of, args)
    if spec.has_subcommand:
        extract_subcommand(action)
    if spec.remote:
        action.remote_script = _get_remote_script(spec, rest, stdin)
    if is_interpreter:
        handle_interpreter(action, spec.code_options, stdin)
    elif spec.operands == "powershell":
        handle_windows_shell(action, words, stdin)
    elif spec.operands == "fd":
        handle_fd(action, words)
    elif spec.operands == "sql":
        action.sql = args.operands[len(words) - len(rest) :]
    elif handler := _HANDLERS.get(spec.operands):
        handler(action)
        if spec.operands in ("read", "cloud") and (spec.has_subcommand or spec.operands == "cloud"):
            _drop_unknown_names(action)
    if spec.rewrites:
        _add_rewriter_writes(action, spec.rewrites)
    if args.has_flag("--exclude"):
        action.reads = _add_exclusions(action.reads, _get_exclude_patterns(action, words, spec))
    return action, spec


def _drop_unknown_names(action: ProgramEffects) -> None:
    """Remove the unknown reads of `action` unless it transfers files: `$ID` in `docker logs $ID` is no file."""
    if _TRANSFER_VERBS.isdisjoint(word.text for word in action.args.operands[:3]):
        declared_reads = to_file_accesses(action.args.get_typed_values("r"))
        action.reads = [file for file in action.reads if UNKNOWN not in file.path or file in declared_reads]


def _get_remote_script(spec: ProgramSpec, words: list[ShellText], stdin: ShellText) -> ShellText | None:
    """Return the shell text that the remote wrapper `spec` runs, given the `words` after its subcommand."""
    for _ in range(spec.wraps or 0):
        words = pop_operand(words, spec.options)[1]
    command = ParsedArguments(words, spec.options, in_order=True).operands
    # ssh passes its words, or else its input, to a shell. No program's name holds a space.
    if spec.alias_of == "ssh" or (len(command) == 1 and " " in command[0].text):
        return join_words(command) if command else stdin if stdin.text != UNKNOWN else None
    if not command or (len(command) == 1 and command[0].text.endswith("sh") and stdin.text == UNKNOWN):
        return None  # an interactive shell, or a script that is not visible
    return ShellText(" ".join(quote_shell_word(word.text) for word in command))


def _get_exclude_patterns(action: ProgramEffects, words: Sequence[ShellText], spec: ProgramSpec) -> list[ShellText]:
    """Return the `--exclude` values that certainly apply to all of the files that `action` reads."""
    args = action.args
    if action.program == "tar" and action.operands:  # GNU tar applies an exclusion only to what follows it
        args = ParsedArguments(words[: words.index(action.operands[0])], spec.options)
    # These may bring back what was excluded.
    return [] if args.has_flag("--include", "--filter") else args.get_values("--exclude")


def _expand_tar_options(words: Sequence[ShellText]) -> list[ShellText]:
    """Expand tar's traditional option syntax: `tar cfC a b` becomes `tar -c -f a -C b`."""
    rest, options = list(words[1:]), []
    for letter in words[0].text[:32]:
        options += [ShellText(f"-{letter}"), *([rest.pop(0)] if letter in "fCT" and rest else [])]
    return options + rest


def _add_rewriter_writes(action: ProgramEffects, write_flags: Literal[True] | tuple[str, ...]) -> None:
    """Add the writes of a formatter, fixer or project generator to `action`.

    A directory counts as written, but the files in it do not.
    """
    # These take packages or settings as operands, not files.
    file_operands = [] if action.subcommand in ("fmt", "fix", "clippy") else action.operands
    # `cargo fmt -- --check` forwards the flag.
    present_flags = action.args.flags | {value.text for value in action.operands}
    if not present_flags & _REPORT_ONLY_FLAGS if write_flags is True else present_flags.intersection(write_flags):
        action.writes += [
            file._replace(extent="file") for file in to_file_accesses(file_operands or [CURRENT_DIRECTORY])
        ]
    elif action.args.has_flag("-l"):
        action.listed_files = build_search_accesses(file_operands, ())


def _handle_cloud_cli(action: ProgramEffects) -> None:
    """Add the local files that a cloud copy command uploads or downloads; treat other commands as generic."""
    words = action.args.operands
    verb_index = next((index for index, word in enumerate(words[:3]) if word.text in _CLOUD_COPY_VERBS), None)
    if verb_index is None:
        handle_generic_program(action)
        return
    # An option's value may stand among the operands, so all that precedes the last remote one counts as sent.
    file_operands = words[verb_index + 1 :]
    last_remote_index = max(
        (index for index, word in enumerate(file_operands) if _is_remote_path(word.text)), default=len(file_operands)
    )
    action.add_reads((word for word in file_operands[:last_remote_index] if not _is_remote_path(word.text)), "tree")
    action.add_writes(file_operands[last_remote_index + 1 :][:1])
    action.add_reads(value for option, value in action.args.option_values if option.value_kind is None)


def _handle_archiver(action: ProgramEffects) -> None:
    """Add the effects of an archiver such as 7z or jar: it reads its operands, and may write an archive."""
    handle_generic_program(action)
    action.add_reads(action.operands, "tree")
    if action.operands and re.fullmatch(r"[au]|[cu]\w{0,3}f\w?", action.operands[0].text):  # `7z a`, `jar cf`
        action.add_writes(action.operands[1:2])


def _split_script_and_files(action: ProgramEffects) -> tuple[list[ShellText], list[ShellText]]:
    """Return the inline scripts (or patterns) and the file operands of sed, awk or grep."""
    if action.args.has_flag("-e", "-f"):
        return action.args.get_values("-e"), action.operands
    return action.operands[:1], action.operands[1:]


def _handle_sed(action: ProgramEffects) -> None:
    """Add the files that sed reads or edits in place, and the files and commands that its scripts name."""
    if action.args.has_flag("-i") and action.operands[:1] == [ShellText("")]:  # BSD's empty suffix
        action.operands = action.operands[1:]
    scripts, file_operands = _split_script_and_files(action)
    action.add_reads(file_operands)
    if action.args.has_flag("-i") or (action.args.has_flag(UNKNOWN) and len(file_operands) > 1):
        action.add_writes(file_operands)
    for script in scripts:
        for match in _SED_FILE.finditer(script.text):
            (action.add_writes if (match[1] or match[3]) in "wW" else action.add_reads)(
                [ShellText(match[2] or match[4])]
            )
        action.scripts += map(ShellText, _SED_COMMAND.findall(script.text))


def _handle_awk(action: ProgramEffects) -> None:
    """Add the files that awk reads or edits in place, and the files and `system` commands in its scripts."""
    scripts, file_operands = _split_script_and_files(action)
    action.add_reads(file_operands)
    if ShellText("inplace") in action.args.get_values("-i"):
        action.add_writes(file_operands)
    for script in scripts:
        for operator, path in _AWK_FILE.findall(script.text):
            (action.add_writes if operator == ">" else action.add_reads)([ShellText(path)])
        for command in re.findall(r'\bsystem *\((?: *"([^"\\]*)" *\))?', script.text):
            action.scripts.append(ShellText(command or UNKNOWN))
        for command in re.findall(r'(?:\bprint *"([^"\\]*)" *)?\| *"(?:/bin/)?(?:ba|z)?sh"', script.text):
            action.scripts.append(ShellText(command or UNKNOWN))


def _handle_jq(action: ProgramEffects) -> None:
    """Add the file operands of jq or yq as reads, and as writes too with `-i`."""
    file_operands = action.operands if action.args.has_flag("-f") else action.operands[1:]
    action.add_reads(file_operands)
    action.add_writes(file_operands if action.args.has_flag("-i") else ())


def _handle_grep(action: ProgramEffects) -> None:
    """Add the files that a grep-like program searches, and those whose names it may list."""
    args = action.args
    file_operands = action.operands if args.has_flag("--files") else _split_script_and_files(action)[1]
    if action.program != "grep" or args.has_flag("-r") or ShellText("recurse") in args.get_values("-d"):
        names = [unmark_wildcards(value.text) for value in args.get_values("--include", "-g") if value.text[:1] != "!"]
        accesses = build_search_accesses(file_operands, names)
    else:
        accesses = to_file_accesses(file_operands)
    action.reads += [] if args.has_flag("--files") else accesses
    if args.has_flag("-l", "-L", "--files"):
        if action.program == "rg" and not args.has_flag("--hidden", "-u", "-g", UNKNOWN):
            accesses = _add_exclusions(accesses, [ShellText(".*")])
        action.listed_files = _add_exclusions(accesses, args.get_values("--exclude-dir"))


def _handle_copy(action: ProgramEffects) -> None:
    """Add the effects of cp, mv, ln, install, rsync or scp to `action`."""
    args, name = action.args, action.program
    if name == "install" and args.has_flag("-d"):
        action.add_writes(action.operands)
        return
    operands = action.operands + args.get_values("-t")[-1:]
    if not operands:
        return
    *sources, target = (
        operands if len(operands) > 1 else [*operands, CURRENT_DIRECTORY if name == "ln" else operands[0]]
    )
    remote = [value for value in operands if name in ("scp", "rsync") and _is_remote_path(value.text)]
    action.network = action.network or bool(remote)
    is_recursive = name in ("mv", "ln") or args.has_flag("-r", "-a")
    is_link = name == "ln" or (name == "cp" and args.has_flag("-s", "-l"))
    local = [source for source in sources if source not in remote]
    action.add_reads(local, "tree" if is_recursive else "file")
    if name == "mv" or args.has_flag("--remove-source-files"):
        action.add_deletes(local)
    if is_link and not args.has_flag("-s"):
        action.add_writes(local)  # a hard link is the file itself, under a name that no rule knows
    if target in remote:
        return
    for source in to_file_accesses(sources):
        entry = posixpath.basename(source.path.rstrip("/")) if source.extent != "some" else "*"
        if args.has_flag("-T") or entry in (".", "..") or (name == "rsync" and source.path.endswith("/")):
            entry = ""
        elif args.has_flag("--parents"):
            entry = source.path.lstrip("/")
        target_accesses = [
            file._replace(entry=entry) for file in to_file_accesses([target], "some" if is_recursive else "file")
        ]
        action.writes += target_accesses
        if args.has_flag("--delete"):
            action.deletes += target_accesses
        if is_link or name == "mv":
            for link in (target.text, posixpath.join(target.text, entry)):
                start = posixpath.dirname(link) if args.has_flag("-s") else ""
                action.links.append((link, posixpath.join(start, source.path)))
    if name == "ln" and args.has_flag("-s"):
        action.add_reads([ShellText(path) for _, path in action.links[::2]], "tree")


def _handle_tar(action: ProgramEffects) -> None:
    """Add the files that tar reads, writes or deletes when it creates, lists or extracts an archive."""
    args = action.args
    directory = posixpath.join("", *(value.text for value in args.get_values("-C")))
    if args.has_flag("-c", "-r", "-u"):
        action.add_writes(args.get_values("-f"))
        members = [value._replace(text=posixpath.join(directory, value.text)) for value in action.operands]
        action.add_reads(members + ([ShellText(UNKNOWN)] if args.has_flag("-T") else []), "tree")
        action.add_deletes(members if args.has_flag("--remove-files") else ())
        return
    action.add_reads(args.get_values("-f"))
    if args.may_have_flag("-x") and not args.has_flag("-O"):
        _add_extraction_writes(action, UNKNOWN if args.has_flag("-P") else directory)
        action.add_writes(ShellText(posixpath.join(directory, value.text)) for value in action.operands)


def _add_extraction_writes(action: ProgramEffects, directory: str) -> None:
    """Record extraction into `directory`, without inspecting the archive.

    Unless it is the current directory, anything below it may be written.
    """
    action.add_writes([ShellText(directory or ".")], "file" if directory in ("", ".") else "some")


def _handle_zip(action: ProgramEffects) -> None:
    """Add a write of the archive and reads of the other operands, which `-m` also deletes."""
    action.add_writes(action.operands[:1])
    action.add_reads(action.operands[1:], "tree")
    action.add_deletes(action.operands[1:] if action.args.has_flag("-m") else ())


def _handle_unzip(action: ProgramEffects) -> None:
    """Add a read of the archive and, unless it is only listed, tested or piped, the extraction's writes."""
    action.add_reads(action.operands[:1])
    if not action.args.has_flag("-l", "-p", "-t"):
        _add_extraction_writes(action, "".join(value.text for value in action.args.get_values("-d")[-1:]))


def _handle_compressor(action: ProgramEffects) -> None:
    """Add the operands of a program such as gzip as reads, and as writes unless it only prints or tests."""
    extent = "some" if action.args.has_flag("-r") else "file"
    action.add_reads(action.operands, extent)
    action.add_writes(() if action.args.has_flag("-c", "-l", "-t") else action.operands, extent)


def _handle_dd(action: ProgramEffects) -> None:
    """Add the `if=` operand of dd as a read, and `of=` or an unknown operand as a write."""
    for value in action.operands:
        key, _, path = value.text.partition("=")
        action.add_reads([ShellText(path)] if key == "if" else ())
        action.add_writes([value] if UNKNOWN in key else [ShellText(path)] if key == "of" else ())


def _handle_download(action: ProgramEffects) -> None:
    """Add the local files that curl or wget saves to, uploads, or reads through a `file:` URL."""
    args = action.args
    action.directory = "".join(value.text for value in args.get_values("--output-dir", "--directory-prefix")[-1:])
    for url in action.operands + args.get_values("--url"):
        if url.text.lower().startswith("file:"):
            action.add_reads([ShellText("/" + url.text[5:].removeprefix("//localhost").lstrip("/"))])
        if args.has_flag("-O") if action.program == "curl" else not args.has_flag("-O", "--spider"):
            action.add_writes(
                [ShellText(posixpath.basename(unmark_wildcards(url.text).partition("?")[0]) or "index.html")]
            )
    for value in args.get_values("--data", "--form", "--header"):
        if upload_match := re.match(r"(?:[\w-]*=?@|[\w-]+=<)([^;]*)", value.text):
            action.reads += to_file_accesses([ShellText(upload_match[1])])


def _handle_patch(action: ProgramEffects) -> None:
    """Add the operands of patch as reads and, unless it is a dry run, a write of its target or directory."""
    action.directory = "".join(value.text for value in action.args.get_values("-d")[-1:])
    action.add_reads(action.operands)
    action.add_writes(() if action.args.has_flag("--dry-run") else action.operands[:1] or [CURRENT_DIRECTORY])


def _handle_permission_change(action: ProgramEffects) -> None:
    """Add the file operands of a program such as chmod as writes, recursive unless it only grants access."""
    file_operands = (
        action.operands[1:] if len(action.operands) > 1 and not action.args.has_flag("--reference") else action.operands
    )
    # Revoking access to a directory revokes access to everything below it.
    only_grants = action.program == "chmod" and all(
        re.fullmatch(r"[ugoa]*\+\w+|7\d\d", mode.text) for mode in action.operands[:1]
    )
    action.add_writes(file_operands, "file" if only_grants and not action.args.has_flag("-R") else "some")


def _handle_uniq(action: ProgramEffects) -> None:
    """Add the first operand of uniq as a read, and the second as a write."""
    action.add_reads(action.operands[:1])
    action.add_writes(action.operands[1:])


def _handle_editor(action: ProgramEffects) -> None:
    """Add every operand as both read and written."""
    action.add_reads(action.operands)
    action.add_writes(action.operands)


def _handle_database_client(action: ProgramEffects) -> None:
    """Add the first operand as the database file that is read, and the others as SQL."""
    action.add_reads(action.operands[:1])
    action.sql = action.operands[1:]
    action.add_reads(ShellText(word.text[6:]) for word in action.sql if word.text.startswith(".read "))


def _handle_ls(action: ProgramEffects) -> None:
    """Record the files that ls may list, which exclude hidden ones without `-a`."""
    names = [] if action.args.has_flag("-a", "-A") else ["[!.]*"]
    action.listed_files = build_search_accesses([*action.operands, CURRENT_DIRECTORY], names)


_HANDLERS: dict[OperandKind, Callable[[ProgramEffects], None]] = {
    "read": handle_generic_program,
    "write": lambda action: action.add_writes(action.operands),
    "delete": lambda action: action.add_deletes(action.operands),
    "script": lambda action: action.scripts.extend(action.operands),
    "edit": _handle_editor,
    "database": _handle_database_client,
    "compress": _handle_compressor,
    "grep": _handle_grep,
    "copy": _handle_copy,
    "permissions": _handle_permission_change,
    "download": _handle_download,
    "jq": _handle_jq,
    "uniq": _handle_uniq,
    "list": _handle_ls,
    "diff": lambda action: action.add_reads(action.operands, "some" if action.args.has_flag("-r") else "file"),
    "cloud": _handle_cloud_cli,
    "archive": _handle_archiver,
    "serve": lambda action: action.add_reads(action.args.get_values("-d") or [CURRENT_DIRECTORY], "tree"),
    "crontab": lambda action: action.add_writes(() if action.args.has_flag("-l") else [ShellText("/var/spool/cron")]),
    "tmux": handle_multiplexer,
    "sed": _handle_sed,
    "awk": _handle_awk,
    "tar": _handle_tar,
    "zip": _handle_zip,
    "unzip": _handle_unzip,
    "dd": _handle_dd,
    "patch": _handle_patch,
}
