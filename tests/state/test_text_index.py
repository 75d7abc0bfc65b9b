"""The text index against a scan of every text."""

from random import Random

import pytest

from gatekeeper.state import text_index
from gatekeeper.stores import MemoryStore


@pytest.mark.parametrize("capacity", [-20_000, 8192], ids=["every-node-overflows", "default"])
def test_candidates_are_ordered_and_include_every_match(monkeypatch, capacity):
    monkeypatch.setattr(text_index, "_MIN_NODE_CAPACITY", capacity)
    generator = Random(0)
    texts = [" ".join(["common", *(f"w{generator.randrange(300)}" for _ in range(40))]) for _ in range(200)]
    with MemoryStore().transaction("session", 0) as (rows, _):
        for text in texts:
            text_index.add_text(rows, "texts", text)
        for phrase in ["common", "absent", "w1 w2 w3", *(" ".join(text.split()[3:6]) for text in texts[::9]), "w7"]:
            terms = text_index.list_query_terms(phrase)
            candidates = list(text_index.find_candidates(rows, "texts", [terms], oldest_first=True))
            expected = {index for index, text in enumerate(texts) if f" {phrase} " in f" {text} "}
            assert candidates == sorted(set(candidates))
            assert expected <= set(candidates)
            assert len(candidates) <= len(expected) + text_index.UNINDEXED_COUNT + 2


def test_long_text_writes_few_rows():
    generator = Random(0)
    with MemoryStore().transaction("session", 0) as (rows, _):
        for _ in range(text_index.UNINDEXED_COUNT + 10):
            text_index.add_text(rows, "texts", " ".join(f"w{generator.random()}" for _ in range(500)))
        assert 0 < len(list(rows.scan("texts:trie"))) <= 1 + 16 + 16**2
