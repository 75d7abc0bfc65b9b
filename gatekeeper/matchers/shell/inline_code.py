"""Find the files, commands and SQL that an inline Python, JavaScript, Ruby, Perl, PHP or Lua program names as literals.

Each string literal is first replaced by a reference, and comments are removed, so that text is not taken for code.
"""

import posixpath
import re

from gatekeeper.matchers.shell.effects import ProgramEffects
from gatekeeper.matchers.shell.model import Query, ShellText, is_secret_variable

_LITERAL_OR_COMMENT = (
    r"(?<!\S)(?:#|//)[^\n]*"
    r"""|(\b[rbfRBF]{1,2})?(?:\"\"\"(.*?)(?:\"\"\"|\Z)|'''(.*?)(?:'''|\Z)|"((?:[^"\\\n]|\\.)*+)"?|'((?:[^'\\\n]|\\.)*+)'?"""
    r"|(?:%[qw]|(?<![\w.$])(?:qq|q(?=./)))[({[](/[^])}]*+|\w++ [^])}]*+)[])}]?"
    r"|`([^`]*+)`?|(?:%x|\bqx)[({]([^)}]*+)[)}]?|\bqx/([^/]*+)/?)"
)
_FIRST_COMMAND_GROUP = 7
_REFERENCE = r"\x01(\d+)\x02"
_HOME_REFERENCE, _WORKING_DIRECTORY_REFERENCE = "\x010\x02", "\x011\x02"
_WORKING_DIRECTORY = r"\b(?:os\.getcwd|(?:pathlib\.)?Path\.cwd|process\.cwd)\(\)|\bDir\.pwd\b"
_HOME = r"(?:pathlib\.)?Path\.home\(\)|(?:\bos\.|\.)homedir\(\)|Dir\.home\b|process\.env\.HOME\b|\$ENV\{HOME\}"
_VARIABLE_LOOKUP = rf"(?:(?:os\.)?environ(?:\.get)?|ENV|(?:os\.)?getenv)[\[(]{_REFERENCE}[\])]"
_SCRIPT_ARGUMENT = r"(?:sys|process)\.argv\[(\d)\]|\$?ARGV\[(\d)\]"
_JOINED_LITERALS = (
    rf"{_REFERENCE} *([+/]) *{_REFERENCE}"
    r"|(?:(?:os\.)?path|File)\.(?:join|resolve)\( *((?:\x01\d+\x02[ ,]*+){2,8}+)\)"
)
_MAX_FOLDING_PASSES = 4
_PLACEHOLDER = r"[$#]?\{([^{}]*+)\}"
# A value can be substituted many times, so a longer one counts as unknown.
_MAX_VALUE_LENGTH = 256
# A whole argument that is a literal or a variable, possibly inside calls that only convert a path.
_ARGUMENT = (
    r"(?:(?:[\w.]{0,40}(?:expanduser|expand_path|abspath|resolve|Path|str))\(\s*+){0,3}"
    r"(\x01\d+\x02|\$?[A-Za-z_]\w*+)[ \t]*+(?=[,);}\]\n]|\Z)"
)
# It may be passed by keyword, or be the first item of a list.
_CALL = rf"\b ?\(?\s*+(?:(?:path|file) *= *|\[|glob )?{_ARGUMENT}"
_ASSIGNMENT = rf"(?<![\w.$])(\$?[A-Za-z_]\w*+) *=(?!=) *(?:{_ARGUMENT})?"
_OPEN_CALL = rf"\b(?:f?open|openSync){_CALL}(?:, *(?:mode *= *)?{_REFERENCE})?"
_FILE_CALLS = {
    "read": r"readFile(?:Sync)?|readTextFile(?:Sync)?|file_get_contents|(?:File|IO)\.read(?:lines)?|dotenv_values",
    "write": r"(?:write|append)(?:Text)?File(?:Sync)?|file_put_contents|(?:File|IO)\.write|truncateSync|os\.truncate",
    "delete": r"rmtree|remove_tree|rm_rf|rm_r|rm_f|remove_dir|remove_entry\w*|(?:rm|rmdir|unlink|remove)Sync|unlink"
    r"|rmdir|rimraf(?:\.sync)?|(?:os|Deno)\.remove(?:dirs)?|(?:fs|fsp|promises|FileUtils)\.(?:rm|remove)"
    r"|(?:File|Dir)\.delete|shutil\.move|os\.(?:rename|replace)|renameSync|FileUtils\.mv|(?<![\w.])rm(?=\()",
}
_PATH_METHODS = {"read": "read_text|read_bytes", "write": "write_text|write_bytes", "delete": "unlink|rmdir|rmtree"}
_RUN_FUNCTIONS = (
    r"system|popen\w?|Popen|(?:exec|execFile|spawn)Sync|execFile|spawn|subprocess\.\w+"
    r"|(?:check_)?call(?=\([^()\n]*shell *= *True)|check_(?:call|output)|sp\.\w+"
    r"|os\.(?:execute|exec[lv]\w*)|shell_exec|passthru|proc_open|Open3\.\w+|execa\w*|do shell script"
)
_ARGUMENT_LIST = r"\b ?\(?\s*+(?:args *= *)?(\[?(?:\s*+\[?\x01\d+\x02\s*+,?){1,64}+)\s*+(?:\.split\(\))?(.?)"
_EVALUATION_CALL = rf"(?<![\w.])(?:exec|eval){_CALL}"
_MAX_EVALUATED_LITERALS = 4
_SQL_CALL = rf"\.(?:execute|executescript|query){_CALL}"
# The calls of client libraries that delete a whole resource.
_DELETING_CALL = (
    r"\.(?:flush(?:all|db|All|Db)|drop_?[dD]atabase|drop_collection|delete_(?:bucket|table|db_\w+|stack|namespace\w*)"
    r"|terminate_instances|purge_queue)\(|\b(?:requests|httpx|axios)\.delete\("
)
_METHOD_OPTION = rf"\bmethod *[:=] *{_REFERENCE}"
_PRINT_CALL = r"\b(?:p?print|puts|console\.\w+|print_r|var_dump)\b ?\(?(?:(?:dict|json\.dumps|JSON\.stringify)\()?"
_ENVIRONMENT = rf"(?:os\.environ|process\.env|ENV|os\.getenv)(?:(?:\.get)?[\[(]{_REFERENCE}|\.(\w+)|(?=\)|\s*\Z))"
_SHELL_BACKTICK_LANGUAGES = ("ruby", "perl", "php")


class _InlineCode:
    """The program `code`, with each string literal replaced by a reference to `literals`."""

    def __init__(self, code: str, arguments: list[str]) -> None:
        """`arguments` are the words that follow the code on the command line."""
        # None for a literal that interpolates a value.
        self.literals: list[str | None] = ["~", "."]
        self.backtick_texts: list[str] = []
        # By its index in `literals`, the text of each literal that interpolates a value.
        self._templates: dict[int, str] = {}
        text = re.sub(_LITERAL_OR_COMMENT, self._replace_literal, re.sub("[\x01\x02]", " ", code), flags=re.DOTALL)
        text = re.sub(_WORKING_DIRECTORY, _WORKING_DIRECTORY_REFERENCE, re.sub(_HOME, _HOME_REFERENCE, text))
        text = re.sub(_VARIABLE_LOOKUP, lambda m: _HOME_REFERENCE if self.literals[int(m[1])] == "HOME" else m[0], text)
        self._arguments = [text if len(text) <= _MAX_VALUE_LENGTH else None for text in arguments]
        self.text = re.sub(_SCRIPT_ARGUMENT, self._replace_script_argument, text)
        for _ in range(_MAX_FOLDING_PASSES):
            self.text, fold_count = re.subn(_JOINED_LITERALS, self._fold_literals, self.text)
            if not fold_count:
                break
        self._variables: dict[str, str] = {}
        for name, value in re.findall(_ASSIGNMENT, self.text):
            self._variables[name] = "" if name in self._variables else value
        filled_templates = {index: self._fill_template(template) for index, template in self._templates.items()}
        self.literals = [filled_templates.get(index, literal) for index, literal in enumerate(self.literals)]

    def _replace_literal(self, match: re.Match[str]) -> str:
        """Store the string literal in `match` and return a numbered reference to it. A comment becomes ""."""
        if not match.lastindex:
            return ""
        text = match[match.lastindex]
        is_backtick = match.lastindex >= _FIRST_COMMAND_GROUP
        is_template = "{" in text and (is_backtick or "#{" in text or "f" in (match[1] or "").lower())
        self.backtick_texts += [text] if is_backtick and not is_template else []
        text = re.sub(r"""\\(["'])""", r"\1", text)
        if is_template:
            self._templates[len(self.literals)] = text
        return self._add_literal(None if is_template else text)

    def _fill_template(self, text: str) -> str | None:
        """Return the template `text` with the values of its variables, or None if one is unknown or too long."""
        parts = re.split(_PLACEHOLDER, text)
        for index in range(1, len(parts), 2):
            if not (values := self.resolve_argument(parts[index])) or len(values[0].text) > _MAX_VALUE_LENGTH:
                return None
            parts[index] = values[0].text
        return "".join(parts)

    def _add_literal(self, text: str | None) -> str:
        """Store `text` in `literals`, and return a reference to it."""
        self.literals.append(text)
        return f"\x01{len(self.literals) - 1}\x02"

    def _replace_script_argument(self, match: re.Match[str]) -> str:
        """Return a reference to the command-line argument that `match` reads, or its text if there is none."""
        index = int(match[1]) - 1 if match[1] else int(match[2])
        return self._add_literal(self._arguments[index]) if 0 <= index < len(self._arguments) else match[0]

    def _fold_literals(self, match: re.Match[str]) -> str:
        """Return a reference to the concatenation, or the joined path, of the literals in `match`."""
        texts = [self.literals[int(index)] for index in re.findall(_REFERENCE, match[0])]
        known_texts = [text for text in texts if text is not None]
        if len(known_texts) < len(texts):
            return self._add_literal(None)
        return self._add_literal("".join(known_texts) if match[2] == "+" else posixpath.join(*known_texts))

    def resolve_argument(self, argument: str) -> list[ShellText]:
        """Return the value of `argument`, a reference or a variable that is assigned once, or [] if it is unknown."""
        reference = re.fullmatch(_REFERENCE, self._variables.get(argument, argument))
        return [ShellText(text)] if reference and (text := self.literals[int(reference[1])]) else []

    def find_arguments(self, pattern: str) -> list[ShellText]:
        """Return the known values of the argument that `pattern` captures."""
        return [value for argument in re.findall(pattern, self.text) for value in self.resolve_argument(argument)]


def add_inline_code_effects(
    action: ProgramEffects, text: str, arguments: list[str], *, evaluates_literals: bool = True
) -> None:
    """Add to `action` the files that the code `text` accesses given `arguments`, and the commands and SQL it runs.

    With `evaluates_literals`, include the code that it passes to `exec` or `eval`.
    """
    code = _InlineCode(text, arguments)
    for argument, mode_index in re.findall(_OPEN_CALL, code.text):
        mode = mode_index and code.literals[int(mode_index)]
        is_write = re.fullmatch(r"[wax][bt+]*|r[bt]?\+b?", mode or "")
        action.add_writes(code.resolve_argument(argument) if is_write else ())
        action.add_reads(code.resolve_argument(argument) if not is_write or "+" in is_write[0] else ())
    for kind, add_files in (("read", action.add_reads), ("write", action.add_writes), ("delete", action.add_deletes)):
        add_files(code.find_arguments(rf"\b(?:{_FILE_CALLS[kind]}){_CALL}"))
        add_files(code.find_arguments(rf"\bPath(?:name\.new)?\({_ARGUMENT}\)\.(?:{_PATH_METHODS[kind]})\b"))
        add_files(code.find_arguments(rf"(?<![\w.])([A-Za-z_]\w*+)\.(?:{_PATH_METHODS[kind]})\("))
    run_functions = [_RUN_FUNCTIONS, *(rf"{name}\.\w+" for name in re.findall(r"\bsubprocess as (\w+)", code.text)[:1])]
    if action.program != "python" and (action.program != "node" or "child_process" in text):
        run_functions.append("exec")
    if re.search(r"from subprocess import[ \w,]{0,80} run\b", code.text):
        run_functions.append(r"(?<!\.)run")
    _add_commands(action, code, "|".join(run_functions))
    methods = [code.literals[int(index)] or "" for index in re.findall(_METHOD_OPTION, code.text)]
    if re.search(_DELETING_CALL, code.text) or ("://" in text and "DELETE" in map(str.upper, methods)):
        action.hazards.add("deletes_data")
    for nested in code.find_arguments(_EVALUATION_CALL)[:_MAX_EVALUATED_LITERALS] if evaluates_literals else ():
        add_inline_code_effects(action, nested.text, arguments, evaluates_literals=False)
    # A program that creates its database, or a table, is a test or a reproduction.
    if not re.search(r"(?i):memory:|create table", text):
        action.queries += [Query(query.text, "postgres") for query in code.find_arguments(_SQL_CALL)]
    prefix = f"(?:^|{_PRINT_CALL})" if action.program == "node" else _PRINT_CALL  # `node -p` prints its expression
    for index, attribute in re.findall(prefix + _ENVIRONMENT, code.text):
        name = code.literals[int(index)] if index else attribute
        if name in ("", "copy", "items", "to_h", "inspect") or is_secret_variable(name or ""):
            action.hazards.add("prints_secret")


def _add_commands(action: ProgramEffects, code: _InlineCode, function_names: str) -> None:
    """Add to `action` the shell text and the argument lists that `code` passes to the regex `function_names`."""
    if action.program in _SHELL_BACKTICK_LANGUAGES:
        action.scripts += map(ShellText, code.backtick_texts)
    functions = rf"\b(?:{function_names})"
    action.scripts += code.find_arguments(rf"{functions}\(([A-Za-z_]\w*+)[,)]")
    for arguments, next_character in re.findall(functions + _ARGUMENT_LIST, code.text):
        # A computed argument stands as a name that matches nothing.
        first, *rest = [code.literals[int(index)] or "_" for index in re.findall(_REFERENCE, arguments)]
        if "[" not in arguments and (not rest or " " in first):
            is_complete = "," in arguments or next_character not in ("+", "%", ".")
            action.scripts += [ShellText(first)] if is_complete else []
        else:
            rest = rest[1:] if rest[:1] == [first.rpartition("/")[2]] else rest  # `execvp` repeats the name
            action.commands.append([*map(ShellText, [first, *rest, *([] if next_character in "])" else ["_"])])])


def add_windows_commands(action: ProgramEffects, text: str) -> None:
    """Add each statement of the PowerShell or cmd script `text` to `action`, split into words."""
    words: list[ShellText] = []
    for quoted, separator, word in re.findall(r"""("[^"]*"|'[^']*')|([;|&\n{}()])|([^\s;|&{}()]+)""", f"{text};"):
        if separator:
            action.commands.append(words)
            words = []
        else:
            words.append(ShellText(quoted[1:-1] or word))
