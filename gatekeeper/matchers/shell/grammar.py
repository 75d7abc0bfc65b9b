"""Parse a script to a syntax tree with tree-sitter.

An error-free parse may still differ from bash's, so tree-sitter only locates words and statements: each word, and the
end of each here-document, is parsed again from the text.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise

import tree_sitter_bash
from tree_sitter import Language, Parser
from tree_sitter import Node as Tree

from gatekeeper.matchers.shell import syntax
from gatekeeper.matchers.shell.model import AnalysisBudget, ShellParseError
from gatekeeper.matchers.shell.syntax import (
    EMPTY_COMMAND,
    CommandList,
    Enclosed,
    Node,
    Opaque,
    Redirect,
    SimpleCommand,
    Text,
    Word,
)
from gatekeeper.matchers.shell.words import parse_heredoc_text, parse_word

_BASH = Language(tree_sitter_bash.language())
_CHUNK_SIZE = 64
# What bash takes as part of a word, but the grammar may take as space or syntax. It is replaced with letters.
_MISPARSED_TEXT = re.compile(r"\\[\\ \t]|(?<=\n)\\(?=\w)|(?<![^\s;&|(])\{(?=[\w./-]{1,64},)|[^\t\n -~]")
_OPERATORS = frozenset({"&&", "||", "|", "|&", "!"})
_SEQUENCES = frozenset({"list", "pipeline", "negated_command", "redirected_statement"})
_SIMPLE_COMMAND_TYPES = frozenset({"command", "declaration_command", "unset_command", "variable_assignments"})
_REDIRECTS = frozenset({"file_redirect", "heredoc_redirect", "herestring_redirect"})
_RESERVED_WORDS = frozenset(
    {"{", "}", "if", "then", "elif", "else", "fi", "do", "done", "for", "while", "until", "case"}
)
_KEYWORDS = _RESERVED_WORDS | {"time", "coproc", "function", "select", "esac", "in"}
_PLAIN_WORD = r"""(?:[\w./:,@%+=*?~-]++|'[^']*+'|"(?:[^"\\$`]++|\\.)*+")++"""
_is_plain_line = re.compile(rf"{_PLAIN_WORD}(?: ++(?:(?:\||&&) ++)?{_PLAIN_WORD})*+", re.ASCII).fullmatch
_find_plain_tokens = re.compile(rf"{_PLAIN_WORD}|\||&&", re.ASCII).findall
_INVALID_SYNTAX_MESSAGE = "the command is not valid bash, or uses syntax that the gate cannot read"


class ScriptParser:
    """Parses bash text, charging the work to `budget`."""

    def __init__(self, budget: AnalysisBudget) -> None:
        self.budget = budget

    def parse_script(self, text: str) -> Node:
        """Parse `text`, returning an UnparsedScript node if it cannot be parsed reliably."""
        with self.budget.enter_nesting_level():
            try:
                if plain_line := self._parse_plain_line(text):
                    return plain_line
                root = self._run_tree_sitter(text + "\n")
                if root.has_error:
                    raise ShellParseError(_INVALID_SYNTAX_MESSAGE)
                return _TreeTranslator(text + "\n", self).translate_block(root.children)
            except ShellParseError as error:
                return syntax.UnparsedScript(str(error))

    def _parse_plain_line(self, text: str) -> Node | None:
        """Parse `text` if it has only literal words joined by `|` and `&&`, as most lines do. Otherwise return None."""
        if not _is_plain_line(text):
            return None
        tokens = _find_plain_tokens(text)
        self.budget.consume_steps(len(tokens))
        items: list[tuple[str, Node]] = []
        stages: list[Node] = []
        words: list[Word] = []
        for token in (*tokens, "&&"):
            if token not in ("|", "&&"):
                if not words and token in _KEYWORDS:
                    return None
                words.append(parse_word(token, self))
                continue
            stages.append(SimpleCommand(tuple(words)))
            words = []
            if token == "&&":
                items.append(("&&" if items else ";", syntax.Pipeline(tuple(stages)) if stages[1:] else stages[0]))
                stages = []
        return CommandList(tuple(items)) if items[1:] else items[0][1]

    def find_substitution_end(self, text: str) -> tuple[int, bool]:
        """Return the length of the `$(...)` at the start of `text`, and whether it is arithmetic."""
        end = 0
        while end := text.find(")", end) + 1:
            node: Tree | None = self._run_tree_sitter(text[:end])
            if node and not node.has_error:
                while node and node.type not in ("command_substitution", "arithmetic_expansion"):
                    node = node.child(0) if node.child_count else None
                if node and node.end_byte == end:
                    return end, node.type == "arithmetic_expansion"
        raise ShellParseError(_INVALID_SYNTAX_MESSAGE)

    def _run_tree_sitter(self, text: str) -> Tree:
        """Return the root of the tree-sitter parse of `text`, charging the budget for each read of input.

        Text that the grammar would misparse is first replaced by filler of the same length.
        """
        source = _MISPARSED_TEXT.sub(lambda match: "x" * len(match[0]), text).encode()
        # tree-sitter fails on this after a here-document's delimiter. It accesses no file, so it is blanked.
        source = source.replace(b" 2>&1 |", b"      |")
        max_reads, read_count = self.budget.remaining_steps, 0

        def read(offset: int, point: object) -> bytes:
            """Return the next chunk of source at `offset`, or end of input once the budget is spent."""
            # The scanner rescans some inputs repeatedly. Ending the input is how to stop it.
            nonlocal read_count
            read_count += 1
            return source[offset : offset + _CHUNK_SIZE] if read_count <= max_reads else b""

        root = Parser(_BASH).parse(read).root_node
        self.budget.consume_steps(read_count)
        return root


class _PipelineStage:
    """Accumulates the body, words and redirections of one pipeline stage."""

    def __init__(self) -> None:
        self.body: Node | None = None
        self.words: list[Tree] = []
        self.redirects: list[Redirect] = []


class _TreeTranslator:
    """Translates tree-sitter nodes to the analyzer's syntax nodes."""

    def __init__(self, text: str, grammar: ScriptParser) -> None:
        self._text, self._grammar = text, grammar

    def _get_source_text(self, tree: Tree) -> str:
        return self._text[tree.start_byte : tree.end_byte]

    def translate_block(self, trees: Iterable[Tree]) -> Node:
        """Translate the statements in `trees` to one node, marking those followed by `&` as background."""
        statements: list[Node] = []
        for tree in trees:
            if tree.type == "&" and statements:
                statements[-1] = Enclosed("&", statements[-1])
            elif tree.type == "comment":
                self._check_comment(tree)
            elif tree.is_named:
                with self._grammar.budget.enter_nesting_level():
                    statements.append(self._translate_statement(tree))
        return statements[0] if len(statements) == 1 else CommandList(tuple((";", node) for node in statements))

    def _check_comment(self, tree: Tree) -> None:
        """Raise ShellParseError unless the comment `tree` starts where bash would also start one."""
        before = self._text[max(tree.start_byte - 64, 0) : tree.start_byte].replace("\\\n", "")
        if tree.start_byte and before[-1:] not in (" ", "\t", "\n", ";", "&", "|", "("):
            raise ShellParseError("a `#` may or may not begin a comment")

    def _flatten_statement(self, root: Tree) -> Iterator[Tree]:
        """Yield the commands, operators and redirections of `root` in source order.

        The nesting that tree-sitter produces gives redirections and `!` the wrong scope.
        """
        pending = [root]
        while pending:
            self._grammar.budget.consume_steps()
            tree = pending.pop()
            if tree.type in _SEQUENCES:
                pending += reversed(tree.children)
            else:
                yield tree
                if tree.type in _SIMPLE_COMMAND_TYPES:
                    pending += reversed([child for child in tree.children if child.type in _REDIRECTS])
                elif tree.type == "heredoc_redirect":
                    pending += reversed(self._split_heredoc_line(tree)[1])

    @staticmethod
    def _split_heredoc_line(heredoc: Tree) -> tuple[list[Tree], list[Tree]]:
        """Return the arguments that follow the delimiter of `heredoc`, and the line's other nodes."""
        words = heredoc.children_by_field_name("argument")
        heredoc_types = ("file_descriptor", "<<", "<<-", "heredoc_start", "heredoc_body", "heredoc_end")
        return words, [child for child in heredoc.children if child.type not in heredoc_types and child not in words]

    def _translate_statement(self, root: Tree) -> Node:
        """Translate `root` to pipelines joined by `&&` and `||`, with bash's scope for `!` and redirections."""
        items: list[tuple[str, Node]] = []
        stages, operator, negated = [_PipelineStage()], ";", False
        for tree in (*self._flatten_statement(root), None):
            kind = tree.type if tree else ""
            if kind == "!":
                negated = not negated
            elif kind in ("|", "|&"):
                stages.append(_PipelineStage())
            elif tree is None or kind in _OPERATORS:
                nodes = tuple(map(self._build_stage_node, stages))
                node = syntax.Pipeline(nodes) if len(nodes) > 1 else nodes[0]
                items.append((operator, Enclosed("!", node) if negated else node))
                stages, operator, negated = [_PipelineStage()], kind, False
            else:
                self._add_to_stage(tree, stages[-1])
        return CommandList(tuple(items)) if len(items) > 1 else items[0][1]

    def _add_to_stage(self, tree: Tree, stage: _PipelineStage) -> None:
        """Add `tree` to the pipeline `stage` as a redirection, as words or as its compound body."""
        if tree.type == "comment":
            self._check_comment(tree)
        elif tree.type == "heredoc_redirect":
            stage.redirects.append(Redirect("<<", self._translate_heredoc(tree), self._get_file_descriptor(tree)))
            stage.words += self._split_heredoc_line(tree)[0]
        elif tree.type in _REDIRECTS:
            operator, *rest = [child for child in tree.children if child.type != "file_descriptor"]
            groups = self._group_adjacent_nodes(rest)
            if groups and not operator.type.endswith("-"):
                target = self._translate_word(groups.pop(0))
                stage.redirects.append(
                    Redirect(operator.type.replace("<<<", "<<"), target, self._get_file_descriptor(tree))
                )
            stage.words += [child for group in groups for child in group]
        elif tree.type in _SIMPLE_COMMAND_TYPES:
            self._check_one_line(tree.children)
            for child in tree.children:
                if child.type == "subshell":  # after `time`
                    stage.body = self._translate_compound(child)
                elif child.type not in _REDIRECTS:
                    stage.words.append(child)
        elif tree.type == "variable_assignment":
            stage.words.append(tree)
        else:
            stage.body = self._translate_compound(tree)

    def _check_one_line(self, trees: list[Tree]) -> None:
        """Raise ShellParseError if anything but blanks and line continuations separates adjacent `trees`."""
        for left, right in pairwise(trees):
            if self._text[left.end_byte : right.start_byte].replace("\\\n", "").strip(" \t"):
                raise ShellParseError("it is not certain where a command ends")

    def _build_stage_node(self, stage: _PipelineStage) -> Node:
        """Return `stage` as a simple command, or as a compound command with its redirections."""
        groups = self._group_adjacent_nodes(sorted(stage.words, key=lambda tree: tree.start_byte))
        sources = [self._get_source_text(group[0]) for group in groups[:3]]
        if stage.body is not None:
            if sources not in ([], ["time"]):
                raise ShellParseError(_INVALID_SYNTAX_MESSAGE)
            return syntax.Redirected(stage.body, tuple(stage.redirects)) if stage.redirects else stage.body
        if sources and (
            sources[0] in (*_RESERVED_WORDS, "coproc") or (sources[0] == "time" and _RESERVED_WORDS & {*sources})
        ):
            raise ShellParseError(_INVALID_SYNTAX_MESSAGE)
        # The grammar takes the 0 of `0<file` for an argument.
        groups = [g for g in groups if self._text[g[0].start_byte : g[-1].end_byte + 1] not in ("0<", "0>")]
        return SimpleCommand(tuple(map(self._translate_word, groups)), tuple(stage.redirects))

    def _group_adjacent_nodes(self, trees: Iterable[Tree]) -> list[list[Tree]]:
        """Group `trees` into words, joining those that are adjacent or split by a line continuation."""
        groups: list[list[Tree]] = []
        for tree in trees:
            if groups and not self._text[groups[-1][-1].end_byte : tree.start_byte].replace("\\\n", ""):
                groups[-1].append(tree)
            else:
                groups.append([tree])
        return groups

    def _translate_word(self, group: list[Tree]) -> Word:
        """Parse the source text that the adjacent nodes `group` span as one word."""
        return parse_word(self._text[group[0].start_byte : group[-1].end_byte], self._grammar)

    def _get_file_descriptor(self, redirect: Tree) -> str:
        """Return the descriptor written before `redirect`, such as "2" in `2>`, or ""."""
        first = redirect.children[0]
        return self._get_source_text(first) if first.type == "file_descriptor" else ""

    def _translate_heredoc(self, tree: Tree) -> Word:
        """Return the body of the here-document `tree` as a word, literal if its delimiter is quoted.

        Raise ShellParseError if its end is uncertain.
        """
        parts = {child.type: child for child in tree.children}
        raw_delimiter = self._get_source_text(parts["heredoc_start"])
        head_end = max(c.end_byte for c in tree.children if c.type not in ("heredoc_body", "heredoc_end"))
        start = self._text.find("\n", head_end) + 1
        delimiter = re.sub(r"""['"\\]""", "", raw_delimiter)
        indent = "\t*" if "<<-" in parts else ""
        end = re.compile(f"^{indent}{re.escape(delimiter)}$", re.MULTILINE).search(self._text, start)
        if (
            not end
            or end.end() != tree.end_byte
            or (delimiter == raw_delimiter and re.search("[;&|<>()]", raw_delimiter))
        ):
            raise ShellParseError("it is not certain where a here-document ends")
        body = self._text[start : end.start()]
        if indent:
            body = re.sub(r"(?m)^\t+", "", body)
        if delimiter != raw_delimiter:
            return (Text(body, True),)
        if delimiter in body.replace("\\\n", "").split("\n"):
            raise ShellParseError("it is not certain where a here-document ends")
        return parse_heredoc_text(body, self._grammar)

    def _translate_test(self, text: str) -> Node:
        """Return a command that has an exit status and runs only the substitutions in `text`."""
        inside = parse_heredoc_text(re.sub(r"[<>]\(", "$(", text), self._grammar)
        return SimpleCommand(((Text("test", True),), (Opaque(inside),)))

    def _translate_compound(self, tree: Tree) -> Node:
        """Translate a test, group, subshell, `if`, loop, `case` or function; otherwise raise ShellParseError."""
        children, source = tree.children, self._get_source_text(tree)
        body = tree.child_by_field_name("body")
        match tree.type:
            case "test_command" if children[0].type == "[":
                return self._grammar.parse_script("test " + source[1:])
            case "test_command":
                return self._translate_test(source)
            case "compound_statement" | "do_group":
                return self._translate_test(source) if children[0].type == "((" else self.translate_block(children)
            case "subshell":
                return Enclosed("(", self.translate_block(children))
            case "if_statement":
                return self._translate_if([child for child in children if child.type != "fi"])
            case "while_statement" if body:
                condition = self.translate_block(children[:-1])
                return syntax.Loop(
                    syntax.Branch(condition, self._translate_compound(body), EMPTY_COMMAND)
                    if children[0].type == "while"
                    else syntax.Branch(condition, EMPTY_COMMAND, self._translate_compound(body))
                )
            case "for_statement" if body:
                words = tuple(
                    map(self._translate_word, self._group_adjacent_nodes(tree.children_by_field_name("value")))
                )
                return syntax.Loop(
                    self._translate_compound(body), self._get_source_text(children[1]), words or ((Opaque(()),),)
                )
            case "c_style_for_statement" if body:
                head = self._translate_test(self._text[tree.start_byte : body.start_byte])
                return syntax.Loop(syntax.Branch(head, self._translate_compound(body), EMPTY_COMMAND))
            case "case_statement":
                return self._translate_case(tree)
            case "function_definition" if body and (name := tree.child_by_field_name("name")):
                stage = _PipelineStage()
                for child in (body, *tree.children_by_field_name("redirect")):
                    self._add_to_stage(child, stage)
                return syntax.FunctionDefinition(self._get_source_text(name), self._build_stage_node(stage))
        raise ShellParseError(_INVALID_SYNTAX_MESSAGE)

    def _translate_if(self, children: list[Tree]) -> Node:
        """Translate the `children` of an `if` or `elif` to a Branch, with later clauses nested in it."""
        kinds = [child.type for child in children]
        then = kinds.index("then")
        end = next((index for index, kind in enumerate(kinds) if kind in ("elif_clause", "else_clause")), len(kinds))
        otherwise: Node = EMPTY_COMMAND
        if end < len(kinds):
            rest = children[end].children + children[end + 1 :]
            with self._grammar.budget.enter_nesting_level():
                otherwise = self._translate_if(rest) if kinds[end] == "elif_clause" else self.translate_block(rest)
        return syntax.Branch(self.translate_block(children[:then]), self.translate_block(children[then:end]), otherwise)

    def _translate_case(self, tree: Tree) -> Node:
        """Translate a `case` statement as if any item may run, since one can fall through to the next."""
        commands = [self._translate_test(self._get_source_text(tree.children[1]))]
        for item in (child for child in tree.children if child.type == "case_item"):
            close = [child.type for child in item.children].index(")")
            patterns = self._translate_test(self._text[item.start_byte : item.children[close].start_byte])
            commands.append(syntax.Branch(patterns, self.translate_block(item.children[close:]), EMPTY_COMMAND))
        return CommandList(tuple((";", command) for command in commands))
