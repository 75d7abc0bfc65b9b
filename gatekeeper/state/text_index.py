"""An append-only list of texts in a session's rows, with an inverted index from terms to the texts that have them.

The latest texts are not indexed, so a short session builds no index, and search time does not grow with length.

A term is the hash of a word, a word pair or a number, in hexadecimal. The index is a trie over those digits, with one
row per node. A node buffers postings of the form `term:index `, and moves them to its children when it is full. A text
therefore rewrites tens of rows and not one per term, and a term's postings are all on one path, the oldest deepest.
"""

import heapq
import struct
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, groupby
from operator import itemgetter
from zlib import crc32

from gatekeeper.state import numerals, tokenizer
from gatekeeper.state.rows import Rows

UNINDEXED_COUNT = 16
_TERM_LENGTH = 8
# In characters. A node's last digit adds to it, so that siblings do not all overflow in one transaction.
_MIN_NODE_CAPACITY = 8192
_MAX_NODE_CAPACITY = 65536
_MAX_QUERY_TERMS = 64
# Searching this many texts is cheaper than looking for a rarer term.
_RARE_POSTING_COUNT = 2
# A session that version 0.1.0 stored has no rows of this index, and catches up by this many texts per append.
_MAX_INDEXED_PER_APPEND = 4


def add_text(rows: Rows, source: str, text: str) -> int:
    """Append `text` to the list `source`, index the texts that are no longer recent, and return the new index."""
    count: int = rows.get(source, "count") or 0
    rows.put(source, count, text)
    rows.put(source, "count", count + 1)
    if count >= UNINDEXED_COUNT:
        start = rows.get(source, "trie size") or 0
        end = min(count + 1 - UNINDEXED_COUNT, start + _MAX_INDEXED_PER_APPEND)
        for text_index in range(start, end):
            _index_text(rows, source, text_index)
        rows.put(source, "trie size", end)
    return count


def get_texts(rows: Rows, source: str) -> list[str]:
    """Return every text in the list `source`, oldest first."""
    return rows.get_many(source, range(rows.get(source, "count") or 0))


def list_query_terms(phrase: str) -> list[str]:
    """Return terms that every text with `phrase` has: its word pairs, which are more selective, or its only word."""
    words, pairs = _hash_words(phrase)
    return _format_terms(dict.fromkeys(pairs or words)).split()


def to_number_term(number: str) -> str:
    """Return the index term under which texts that contain `number` are found."""
    return _format_terms([_hash_number(number)]).rstrip()


def _hash_words(text: str) -> tuple[list[int], list[int]]:
    """Return the hashes of the words of `text`, and those of its adjacent word pairs."""
    words = " ".join(tokenizer.extract_words(unicodedata.normalize("NFC", text))).encode().split()
    word_hashes = list(map(crc32, words))
    return word_hashes, list(map(crc32, words[1:], word_hashes))


def _hash_number(number: str) -> int:
    return crc32(f"#{abs(float(number))!r}".encode())


def _format_terms(hashes: Collection[int]) -> str:
    """Return `hashes` in hexadecimal, each followed by a space."""
    return struct.pack(f">{len(hashes)}I", *hashes).hex(" ", _TERM_LENGTH // 2) + " " if hashes else ""


def _index_text(rows: Rows, source: str, text_index: int) -> None:
    """Add a posting for each term of the text at `text_index` to the trie of `source`."""
    text = rows.get(source, text_index)
    numeral_texts = {match[0] for match in numerals.find_numerals(text)}
    numbers = chain.from_iterable(map(numerals.list_possible_values, numeral_texts))
    if terms := _format_terms(set(chain(*_hash_words(text), map(_hash_number, numbers)))):
        postings = terms.replace(" ", f":{text_index} ")
        # Small nodes are cheap to rewrite for a short text, but a long one would overflow every level of them.
        capacity = min(_MIN_NODE_CAPACITY + 3 * len(postings), _MAX_NODE_CAPACITY)
        _append_postings(rows, f"{source}:trie", {"": postings}, capacity)


def _append_postings(rows: Rows, table: str, postings_by_prefix: dict[str, str], capacity: int) -> None:
    """Append to each node of `postings_by_prefix`, and move the postings of a node over `capacity` to its children."""
    nodes = rows.get_many(table, list(postings_by_prefix))
    overflow: dict[str, str] = {}
    for (prefix, new_postings), node in zip(postings_by_prefix.items(), nodes, strict=True):
        postings = (node or "") + new_postings
        if len(prefix) == _TERM_LENGTH or len(postings) <= capacity + 1024 * int(prefix[-1:] or "0", 16):
            rows.put(table, prefix, postings)
            continue
        if node:
            rows.put(table, prefix, None)
        get_next_digit = itemgetter(len(prefix))
        for digit, group in groupby(sorted(postings.split(), key=get_next_digit), get_next_digit):
            overflow[prefix + digit] = " ".join(group) + " "
    if overflow:
        _append_postings(rows, table, overflow, capacity)


def find_candidates(
    rows: Rows, source: str, term_lists: Iterable[list[str]], *, oldest_first: bool = False
) -> Iterator[int]:
    """Yield the indices of the texts in `source` that may have all the terms of one of `term_lists`."""
    count, indexed_count = (value or 0 for value in rows.get_many(source, ("count", "trie size")))
    if not oldest_first:
        yield from reversed(range(indexed_count, count))
    if indexed_count:
        postings = (_iterate_postings(rows, f"{source}:trie", terms[:_MAX_QUERY_TERMS]) for terms in term_lists)
        yield from (text_index for text_index, _ in groupby(heapq.merge(*postings)))
    if oldest_first:
        yield from range(indexed_count, count)


def _iterate_postings(rows: Rows, table: str, terms: list[str]) -> Iterator[int]:
    """Yield, in ascending order, the indices of the texts that may have the rarest of `terms`."""
    paths = []
    for term in terms:
        nodes = rows.get_many(table, [term[:length] for length in range(_TERM_LENGTH, -1, -1)])
        marker, path = f"{term}:", [node for node in nodes if node]
        paths.append((sum(node.count(marker) for node in path) if len(terms) > 1 else 0, marker, path))
        if paths[-1][0] <= _RARE_POSTING_COUNT:
            break
    _, marker, path = min(paths, key=itemgetter(0))
    for node in path:
        end = 0
        while (start := node.find(marker, end)) >= 0:
            end = node.index(" ", start)
            yield int(node[start + len(marker) : end])
