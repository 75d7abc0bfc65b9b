"""Finds secrets: tokens by their format, and values by the name that they are given."""

import functools
import re
import tomllib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any

import orjson
import re2

# A shorter value would be found by chance inside ordinary text.
MIN_TRACKED_LENGTH = 4
# A message may cut a long secret short, so this much of its start gives it away.
_REVEALING_PREFIX_LENGTH = 24
# Every token format is longer.
_MAX_WORD_LENGTH = 12
_MAX_DEPTH, _MAX_NESTED, _MAX_INSPECTED_LENGTH = 128, 1024, 200

_FORMATS = tomllib.loads(Path(__file__).with_name("secret_formats.toml").read_text(encoding="utf-8"))
_TOKENS = tuple(_FORMATS["tokens"])
_SHELL_WORD = r"""(?:\\?"([^"]+?)\\?"|'([^']+)'|([^\s"';|&-][^\s"']*))"""
_CONTEXT_PATTERNS = (
    *(
        rf"\b(?:{command}) (?:[^\n;|&]*? )??(?:{option}){_SHELL_WORD}"
        for command, option in _FORMATS["password_options"].items()
    ),
    r"(?i)\b(?:password|identified(?: +with +\w+)? +(?:by|as)) +[EN]?'((?:[^']|'')+)'",
    r"(?i)\bpassword(?: +for +[^\s=]+ *= *(?:password\()?| *= *[EN])'((?:[^']|'')+)'",
    rf"\b(?:echo|printf) +(?:-n +|\S*%s\S* +)?{_SHELL_WORD} *\|[^\n;|&]*(?:--password-stdin|--with-token|sudo -S)",
    r"https?://([A-Za-z0-9]{20,})@",
    r'(?i)\bidentified +by +\\?"([^"\\]+)',
    r"""(?i)[?&;](?:sig|(?:x-amz-|x-goog-)?signature)=([^\s&"'\\]+)""",
    r"""(?i)\baccountkey=([^\s;"'\\]+)""",
    r"""\b[A-Z][A-Z0-9_]*_KEY=\\?["']?([^\s;"'\\]{8,})""",
    r"://[^\s/:@]*:([^\s/]+)@",
    r"\b(?:[Bb]earer|BEARER) +([\w.~+/=-]{8,})",
    r"""\bcurl [^\n]*?(?:-u|--user) +\\?["']?[^\s:]+:([^\s"'\\]+)""",
)
_PASSWORDS = r"pass_?(?:word|wd|phrase|code)s?|(?:api|access|private|secret|signing|encryption)[ _-]?key"
# Alone, these are also everyday words of prose and code.
_WORDS = "secrets?|credentials?|authorization|cookies?|token"
# These count only as a word of their own: `card_pin`, but not `spin`.
_CODES = "pin|otp|cvv|cvc|pwd"
_SHORT_NAMES = "pass|auth"
_SUFFIX = r"(?:[_-]?(?:hash|value|confirm[a-z]*|old|new|base))?[_-]?\d?"
_SECRET_NAME = re.compile(
    rf"(?:.*(?:{_PASSWORDS}|{_WORDS})|(?:.*[_. -])?(?:{_CODES})"
    rf"|(?:.*\.|-*|(?:.*_)?(?:db|smtp|mail|ftp|user|admin|root|basic)_)(?:{_SHORT_NAMES})){_SUFFIX}"
).fullmatch
_HARMLESS_NAME = re.compile(
    r"(?:.*[_.-])?(?:(?:page|next|continuation|[be]os|pad|unk|max|per)_?token|(?:gpio|led|sensor|analog|digital)_pin)"
    r"|(?:from|to|buy|sell|base|quote)_token|(?:not|non|is)_secret"
).fullmatch
# These describe an object such as an `authorization`, and do not inherit its secret name.
_METADATA_FIELDS = frozenset({"amount", "currency", "status", "symbol", "decimals", "created_at", "expires_at"})
_is_data_key_setting = re.compile(rb"(?:\w*_)?(?:SORT|PRIMARY|FOREIGN|PARTITION|CACHE)_KEY=").match
_BRANCH_NAME = re.compile(rb"sk-\d{1,7}(?:[-_](?:[a-z]{1,15}|v?\d{1,4}))+").fullmatch
_PLACEHOLDER = re.compile(
    rb"\[(?:secret:[0-9a-f]{16}|secret \d{1,3}|redacted(?: (?:secret|email|card|iban|ssn|phone))?)\]"
)
_EVERYDAY_NAME = re.compile(rf"(?i)(?:.*\.)?(?:{_WORDS}|{_CODES}|{_SHORT_NAMES})").fullmatch

_LABEL = (
    rf"""(?i)((?:{_PASSWORDS}|{_WORDS}|{_CODES}|{_SHORT_NAMES}){_SUFFIX})(\\*["']\]?)?"""
    r"([ \t]*(?::=|=>|[:=])[ \t]*| +is:? +| +to +| +|>)"
)
# In JSON at any depth of quoting: a key that may be a secret's name, a pair's `value`, or an escape that hides one.
_CANDIDATE_KEY = (
    rf"(?i)(?:(?:{_PASSWORDS}|{_WORDS}|{_CODES}|{_SHORT_NAMES}){_SUFFIX}(?:\pN|\\+u\w{{4}}){{0,2}}|value)"
    r"""\\*"(?:\s|\\+[nrt])*:|\\u(?:00[0-7]|212a)"""
)
_NAME_BEFORE = re.compile(rb"[\w.-]*\Z").search
_ANNOTATION = re.compile(rb"(?:str|string|bytes) *= *").match
_QUOTED = re.compile(
    rb"""(?x) [bf]?"((?:[^"\\]|\\.|(?<=\\)"\b)*+) | [bf]?'((?:[^'\\]|\\.)*+) | `([^`\n]*+)
    | (\\++)(["'])(.*?)(?=(?<!\\)\4\5|\n|\Z)"""
).match
_BARE = re.compile(rb"""(?i:(?:basic|bearer|token) +)?((?:(?![&;,][\w-]+=|</|\\[nrt"])[^\s"'])++)""").match
_REST_OF_LINE = re.compile(rb"""([^\r\n"'\\]*)""").match
_PUNCTUATION = b".,;)}]"
_TYPES = frozenset({"string", "str", "bytes", "int", "integer", "number", "bool", "boolean", "object", "array"})
_NOT_VALUES = _TYPES | set(
    re.findall(
        r"\w+",
        """null none nil undefined true false any await new the a an my your not no now too in on for being still
        required optional missing empty wrong correct incorrect valid invalid expired weak set stored used hashed""",
    )
)
_CODE = re.compile(
    r"\$[{(].*|\$[A-Z_]+|\{\{.*|\{[a-z_.]*|<[a-zA-Z_ -]+>?|\*+|\[secret.*|[=>\[{(|-]+|(?:self|this|args)\.[\w.]+"
    r"|[A-Za-z_.]+[(\[][a-z_.]*"
).fullmatch
_SCHEMA_WORDS = frozenset({"type", "title", "description", "format", "pattern", "minLength", "maxLength", "required"})

_SEQUENCE_TYPES = (list, tuple)
_NUMBER_TYPES = (int, float)
_NON_TEXT_TYPES = frozenset({int, float, bool, type(None)})
# A list this long is classified as a whole, or by column, instead of by item.
_MIN_BULK_LENGTH = 8

Mask = Callable[[str], str]
Span = tuple[int, int]

_compile_pattern = functools.cache(re2.compile)


@functools.cache
def _build_prefilter() -> Callable[[bytes], Any]:
    """Return a function that matches any text in which a secret could occur."""
    patterns = re2.Set.SearchSet()
    # Inside JSON, an escape such as \n hides the start of a word.
    for pattern in (*_TOKENS, *_CONTEXT_PATTERNS):
        patterns.Add(pattern.replace(r"\b", "").replace(r"\\?", r"\\*"))
    patterns.Add(rf"(?i){_PASSWORDS}|{_WORDS}|(?:{_CODES}|{_SHORT_NAMES}){_SUFFIX}[^a-z]")
    patterns.Compile()
    return patterns.Match  # type: ignore[no-any-return]


def may_contain_secret(encoded: bytes) -> bool:
    """Return whether the JSON or text `encoded` might contain a secret. False is certain."""
    return _build_prefilter()(encoded) is not None


@functools.lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    """Return whether a field or option called `name` holds a secret."""
    if len(name) >= 100:
        return False
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    return bool(_SECRET_NAME(words)) and not _HARMLESS_NAME(words)


def _classify_fields(mapping: dict[str, Any], under_secret_name: bool) -> Iterator[tuple[str, Any, bool]]:
    """Return each key and value of `mapping`, and whether the value is under a secret's name."""
    if under_secret_name or "value" in mapping:
        return _classify_fields_in_context(mapping, under_secret_name)
    return zip(mapping, mapping.values(), map(is_secret_name, mapping), strict=False)


def _classify_fields_in_context(mapping: dict[str, Any], under_secret_name: bool) -> Iterator[tuple[str, Any, bool]]:
    """Classify as `_classify_fields` does, where the parent's name or a sibling field may make a value secret."""
    kind, label = mapping.get("type"), mapping.get("name") or mapping.get("key") or mapping.get("field")
    is_schema = under_secret_name and type(kind) is str and kind in _TYPES
    is_pair = type(label) is str and "value" in mapping and is_secret_name(label)
    for key, item in mapping.items():
        inherits = under_secret_name and key not in _METADATA_FIELDS and not (is_schema and key in _SCHEMA_WORDS)
        yield key, item, inherits or is_secret_name(key) or (is_pair and key == "value")


def _is_maskable(value: Any) -> bool:
    """Return whether `value` is a scalar that could be a secret, and not a type name or an existing mask."""
    if type(value) is str and value.startswith("[") and _PLACEHOLDER.fullmatch(value.encode(errors="replace")):
        return False
    return type(value) in (str, int, float) and value != "" and value not in _TYPES


def _are_all_maskable(items: Sequence[Any]) -> bool:
    """Return True only if `items` are all strings that `_is_maskable` accepts. It tests them in bulk."""
    return set(map(type, items)) == {str} and all(items) and _TYPES.isdisjoint(items) and "[" not in "".join(items)


def _split_columns(items: Sequence[Any]) -> dict[str, list[Any]] | None:
    """Return by key the values of `items`, if they are objects with the same plain keys and no name-value pairs."""
    if set(map(type, items)) != {dict} or len(set(map(len, items))) > 1:
        return None
    if "value" in items[0] or not all(map(is_plain_name, items[0])):
        return None
    try:
        return {key: list(map(itemgetter(key), items)) for key in items[0]}
    except KeyError:
        return None


def find_named_secrets(value: Any, under_secret_name: bool = False, depth: int = 0) -> Iterator[str]:
    """Yield the values in `value` that are under a name like `password` and long enough to search for elsewhere."""
    if depth > _MAX_DEPTH:
        return
    if isinstance(value, dict):
        for _, item, is_named in _classify_fields(value, under_secret_name):
            if is_named or type(item) not in _NUMBER_TYPES:
                yield from find_named_secrets(item, is_named, depth + 1)
    elif isinstance(value, _SEQUENCE_TYPES):
        if len(value) >= _MIN_BULK_LENGTH and depth < _MAX_DEPTH - 1:
            if under_secret_name and _are_all_maskable(value):
                yield from [item for item in value if len(item) >= MIN_TRACKED_LENGTH]
                return
            if not under_secret_name and _NON_TEXT_TYPES.issuperset(map(type, value)):
                return
            if not under_secret_name and (columns := _split_columns(value)):
                yield from find_named_secrets(columns, False, depth)
                return
        for item in value:
            yield from find_named_secrets(item, under_secret_name, depth + 1)
    elif under_secret_name and _is_maskable(value) and len(str(value)) >= MIN_TRACKED_LENGTH:
        yield str(value)
    elif type(value) is str and ("{" in value or value.startswith("[")):
        yield from find_named_secrets(_extract_json(value), False, depth + 1)


def _extract_json(text: str) -> Any:
    """Parse `text`, or the one object that it quotes, as JSON. Return None if no key in it can name a secret."""
    json_text = text if text.startswith("[") else text[text.find("{") : text.rfind("}") + 1]
    if not json_text or not _compile_pattern(_CANDIDATE_KEY).search(json_text.encode(errors="replace")):
        return None
    try:
        return orjson.loads(json_text)
    except orjson.JSONDecodeError:
        return None


def _find_contextual_spans(text: bytes) -> Iterator[Span]:
    """Yield the spans of secrets that their context identifies, as in a URL's password or `mysql -pX`."""
    for pattern in _CONTEXT_PATTERNS:
        for match in _compile_pattern(pattern).finditer(text):
            value = match[match.lastindex].decode()
            is_prose = match[0][:6].lower() == b"bearer" and re.fullmatch(r"[A-Z]?[a-z]{1,14}\.?", value)
            if not is_prose and not _CODE(value) and not _is_data_key_setting(match[0]):
                yield match.span(match.lastindex)


def _find_labelled_spans(text: bytes) -> Iterator[Span]:
    """Yield the spans of the values that follow a secret's name in `text`."""
    consumed = 0
    for label in _compile_pattern(_LABEL).finditer(text):
        start, end = label.span(1)
        before = _NAME_BEFORE(text, max(start - 40, 0), start)
        if start < consumed or before is None:
            continue
        name_start = before.start() + (text[before.start() - 1 : before.start()] == b"\\" and before[0] != b"")
        name, separator = text[name_start:end].decode(), label[3].decode()
        if separator == ">" and text[name_start - 1 : name_start] != b"<":
            continue
        if is_secret_name(name) and (span := _find_value_span(name, separator, bool(label[2]), text, label.end())):
            consumed = span[1]
            yield span


def _find_value_span(name: str, separator: str, name_is_quoted: bool, text: bytes, start: int) -> Span | None:
    """Return the span of the secret value at `start`, or None. `separator` is what follows `name`, such as " = "."""
    if separator.isspace() and not name.startswith("--"):
        return None
    if annotation := _ANNOTATION(text, start):
        start, separator = annotation.end(), " = "
    if quoted := _QUOTED(text, start):
        value = quoted[quoted.lastindex or 0]
        # In input("Password: ") the quote closes a string.
        closes = ":" in separator and not name_is_quoted and value.startswith((b")", b", ", b" +", b"\n"))
        return quoted.span(quoted.lastindex or 0) if _is_maskable(value.decode()) and not closes else None
    # Classified by its start alone, so that a long run of labels costs no more than one pass.
    if not (bare := _BARE(text, start, start + _MAX_INSPECTED_LENGTH)):
        return None
    word = bare[1].rstrip(_PUNCTUATION).decode(errors="ignore")
    ends_line = text[bare.end() : bare.end() + 1] in b"\r\n\"'\\"
    if not word or _is_prose_or_code(name, separator, word, ends_line):
        return None
    is_cookie_header = "cookie" in name.lower() and ":" in separator and "=" in word
    full_match = (_REST_OF_LINE if is_cookie_header else _BARE)(text, start)
    assert full_match
    return full_match.start(1), full_match.start(1) + len(full_match[1].rstrip(_PUNCTUATION))


def _is_prose_or_code(name: str, separator: str, word: str, ends_line: bool) -> bool:
    """Return whether `word`, after `name` and `separator`, is ordinary prose or code and not a secret."""
    if word.lower() in _NOT_VALUES or _CODE(word) or word.startswith("--"):
        return True
    if name.upper() == "PWD" and word.startswith("/"):
        return True
    if not re.fullmatch(r"(?:[A-Z]?[a-z]{1,14}[_.]?){1,5}+", word):
        return separator.strip() == "to" and bool(_EVERYDAY_NAME(name))
    if is_secret_name(word) or separator.strip() == "to":
        return True
    # A plain word after `token` or `secret` is a value only in the form of a setting.
    is_setting = separator in ("=", ">") or (separator.strip() == ":" and ends_line)
    return bool(_EVERYDAY_NAME(name)) and not is_setting


def _find_occurrences(secret: str, text: bytes) -> Iterator[Span]:
    """Yield the spans where `secret`, or a truncated copy of it, occurs in `text`."""
    encoded = secret.encode()
    pattern = re.escape(encoded[:_REVEALING_PREFIX_LENGTH])
    if len(encoded) < 8 and encoded.isalnum():  # `test` is not echoed by `latest`
        kind = rb"\d" if encoded.isdigit() else rb"[a-zA-Z]"
        pattern = rb"(?:(?<!%b)|(?<=\\[nrt]))%b(?!%b)" % (kind, pattern, kind)
    for match in re.finditer(pattern, text):
        candidate = text[match.start() : match.start() + len(encoded)]
        common_prefix = encoded[: next((n for n, byte in enumerate(candidate) if byte != encoded[n]), len(candidate))]
        yield match.start(), match.start() + len(common_prefix.decode(errors="ignore").encode())


class SecretIndex(frozenset[str]):
    """Known secrets, indexed by prefix so that searching a short text does not take a pass for each."""

    @functools.cached_property
    def _secrets_by_prefix(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for secret in self:
            index.setdefault(secret[:MIN_TRACKED_LENGTH], []).append(secret)
        return index

    def find_candidates(self, text: str) -> Iterable[str]:
        """Return the secrets that may occur in `text`."""
        if len(text) >= len(self):
            return self
        prefixes = {text[start : start + MIN_TRACKED_LENGTH] for start in range(len(text))}
        return [secret for prefix in prefixes for secret in self._secrets_by_prefix.get(prefix, ())]


def mask_text(text: str, mask: Mask, known_secrets: Iterable[str] = (), *, labelled: bool = True) -> str:
    """Return `text` with each secret replaced by `mask` of it, including `known_secrets` found elsewhere.

    Without `labelled`, only token formats are detected.
    """
    encoded = text.encode(errors="replace")
    spans: list[Span] = []
    if isinstance(known_secrets, SecretIndex):
        known_secrets = known_secrets.find_candidates(text)
    if may_contain_secret(encoded):
        spans += [match.span(match.lastindex or 0) for match in _compile_pattern("|".join(_TOKENS)).finditer(encoded)]
        spans = [(start, end) for start, end in spans if not _BRANCH_NAME(encoded[start:end])]
        if labelled:
            spans += [*_find_contextual_spans(encoded), *_find_labelled_spans(encoded)]
            # Labels find the plain cases. These are the values nested under one, each at the cost of a pass.
            nested = {orjson.dumps(secret)[1:-1] for secret in find_named_secrets(text)}
            nested -= {encoded[start:end] for start, end in spans}
            known_secrets = [*known_secrets, *(secret.decode() for secret in sorted(nested)[:_MAX_NESTED])]
    for secret in known_secrets:
        if secret[: _REVEALING_PREFIX_LENGTH // 4] in text:
            spans += _find_occurrences(secret, encoded)
    if spans:
        masked_offsets = {offset for match in _PLACEHOLDER.finditer(encoded) for offset in range(*match.span())}
        spans = [(start, end) for start, end in spans if not masked_offsets.issuperset(range(start, end))]
    return replace_spans(encoded, spans, lambda span, secret: mask(secret)) if spans else text


def replace_spans(text: bytes, spans: Iterable[Span], mask: Callable[[Span, str], str]) -> str:
    """Decode `text`, replacing each of `spans`, which may overlap, with `mask` of it."""
    pieces, consumed = [], 0
    for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
        if end > consumed:
            pieces += [text[consumed:start].decode(), mask((start, end), text[max(start, consumed) : end].decode())]
            consumed = end
    return "".join([*pieces, text[consumed:].decode()])


def is_trivial_value(value: Any) -> bool:
    """Return whether `value` is a number, a boolean, None or one short word, which only a name could make secret."""
    return len(value) <= _MAX_WORD_LENGTH and value.isalpha() if type(value) is str else type(value) in _NON_TEXT_TYPES


def is_plain_name(name: str) -> bool:
    """Return whether `name` is short and holds no token. Names recur, so the answer is cached."""
    return len(name) <= _MAX_INSPECTED_LENGTH and _has_no_token(name)


@functools.lru_cache(maxsize=4096)
def _has_no_token(text: str) -> bool:
    """Return whether `text` contains nothing in a known token format."""
    return mask_text(text, mask_with_stars, labelled=False) is text


def mask_value(value: Any, mask: Mask, known_secrets: Collection[str] = (), under_secret_name: bool = False) -> Any:
    """Return a copy of the JSON `value` with each secret replaced by `mask` of it."""
    if isinstance(value, dict):
        return {
            key if is_plain_name(key) else mask_text(key, mask, labelled=False): mask_value(
                item, mask, known_secrets, is_named
            )
            for key, item, is_named in _classify_fields(value, under_secret_name)
        }
    if isinstance(value, _SEQUENCE_TYPES):
        if len(value) >= _MIN_BULK_LENGTH and (items := _mask_in_bulk(value, mask, known_secrets, under_secret_name)):
            return items
        return [mask_value(item, mask, known_secrets, under_secret_name) for item in value]
    if (under_secret_name and _is_maskable(value)) or (type(value) is int and str(value) in known_secrets):
        return mask(str(value))
    return mask_text(value, mask, known_secrets) if type(value) is str else value


def _mask_in_bulk(
    items: Sequence[Any], mask: Mask, known_secrets: Collection[str], under_secret_name: bool
) -> list[Any] | None:
    """Return what `mask_value` gives for each of `items`, if they are uniform enough to classify once; else None."""
    if under_secret_name:
        return list(map(mask, items)) if _are_all_maskable(items) else None
    item_types = set(map(type, items))
    if item_types <= _NON_TEXT_TYPES:
        return None if any(map(known_secrets.__contains__, map(str, items))) else list(items)
    if item_types == {str}:
        return None if known_secrets or may_contain_secret("\n".join(items).encode(errors="replace")) else list(items)
    if not (columns := _split_columns(items)):
        return None
    rows = list(map(dict.copy, items))
    for key, column in mask_value(columns, mask, known_secrets).items():
        for row, item in zip(rows, column, strict=True):
            row[key] = item
    return rows


def mask_with_stars(secret: str) -> str:
    """Return `***`, whatever the length of `secret`."""
    return "***"
