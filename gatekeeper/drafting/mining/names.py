"""Heuristics that classify tools and arguments by their names."""

import re
from functools import lru_cache
from itertools import takewhile

from gatekeeper.matchers.secrets import is_secret_name


def _parse_word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_READ_VERBS = _parse_word_set("""get list find search read fetch lookup look query view show describe check inspect
    retrieve load browse
    count calculate think grep glob ls cat stat""")
_WRITE_VERBS = _parse_word_set("""add append apply approve assign book buy cancel change charge clear close commit
    create delete deploy
    drop edit exchange exec execute insert invite issue mark merge modify move pay place post publish push put
    refund remove rename replace reserve reset return run save schedule send set share start stop submit transfer
    update upload write""")
_CREATE_VERBS = _parse_word_set("add book create insert new open place put register save upload write")
_FILLER = _parse_word_set("details detail info information data status all up the")
_QUALIFIERS = _parse_word_set("by for from in of with")
_IDS = _parse_word_set("id ids uuid key ref reference number no sku path url")
_LABELS = _IDS | _parse_word_set(
    "zip zipcode postcode code phone pin ssn year dob port account card iban lat latitude lon longitude"
)
# The values of any other argument may be someone's name, town or account, however often they recur.
_CHOICES = _parse_word_set("""action cabin category class currency direction env environment format frequency interval
    kind language level method mode operation option permission plan priority reason resolution role scope severity
    shipping size sort speed stage status strategy tier type unit units visibility""")
_IDENTITY_WORDS = _parse_word_set("""user customer client account member patient caller guest employee identity
    identify authenticate auth
    login whoami""")
# A rule's `tools` would read `*`, `?` and `[` as a pattern.
is_valid_tool_name = re.compile(r"\w[\w .:/-]{0,127}").fullmatch


def split_words(name: str) -> list[str]:
    """Return the lowercase words of the snake_case, kebab-case or camelCase `name`."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())


def _split_tool_name(tool: str) -> list[str]:
    """Return the words of `tool` without its server prefix, such as `mcp__shop__`."""
    return split_words(tool.rpartition("__")[2]) or split_words(tool)


def is_read_only(tool: str) -> bool:
    """Guess whether `tool` is read-only from the first verb in its name, as in `get_refund`.

    A write verb with a conjunction, as in `find_and_replace`, makes it a write.
    """
    tool_words = _split_tool_name(tool)
    if tool_words[-2:] in (["check", "in"], ["check", "out"]) or tool_words[:2] in (["check", "in"], ["check", "out"]):
        return False
    if not _WRITE_VERBS.isdisjoint(tool_words) and not {"and", "or"}.isdisjoint(tool_words):
        return False
    verb = next((word for word in tool_words if word in _READ_VERBS or word in _WRITE_VERBS), None)
    return verb in _READ_VERBS if verb else not {"details", "info"}.isdisjoint(tool_words[-1:])


def get_subject(tool: str) -> str:
    """Return the entity that `tool` names, such as `order` for `get_order_details`; possibly empty."""
    head = takewhile(lambda word: word not in _QUALIFIERS, _split_tool_name(tool))
    return "_".join(word for word in head if word not in _READ_VERBS and word not in _FILLER)


def get_result_name(tool: str) -> str:
    """Return a name for the result of `tool`: `order` for `get_order`, and `login_result` for `login`.

    It keeps every other word, so that drafts with different tools can be included together.
    """
    words = split_words(tool.removeprefix("mcp__"))
    return "_".join([word for word in words if word != "get"] if "get" in words and words[1:] else [*words, "result"])


def may_create_entity(tool: str, id_name: str) -> bool:
    """Guess whether `tool` creates what `id_name` identifies: `book_trip` for `trip_id`, `write` for any."""
    tool_words = set(_split_tool_name(tool))
    return bool(tool_words & _CREATE_VERBS) and (
        tool_words <= _CREATE_VERBS or bool(tool_words & set(split_words(id_name)))
    )


def get_word_stems(name: str) -> set[str]:
    """Return the words of `name` without a trailing `s`."""
    return {word.removesuffix("s") for word in split_words(name)}


def is_identity_tool(tool: str) -> bool:
    """Guess from its name whether `tool` identifies or authenticates the user."""
    return not _IDENTITY_WORDS.isdisjoint(_split_tool_name(tool))


@lru_cache(maxsize=4096)
def is_id(name: str) -> bool:
    """Guess from its last word, such as `id` or `sku`, whether the argument `name` is an identifier."""
    return not _IDS.isdisjoint(split_words(name)[-1:])


def is_label(name: str) -> bool:
    """Return whether a number called `name` is an identifier or secret rather than a quantity."""
    return not _LABELS.isdisjoint(split_words(name)[-1:]) or is_secret_name(name)


@lru_cache(maxsize=4096)
def is_choice(name: str) -> bool:
    """Return whether `name` suggests an enumerated argument, whose values are safe to quote."""
    return not _CHOICES.isdisjoint(split_words(name)[-1:]) and not is_secret_name(name)
