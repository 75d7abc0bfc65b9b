"""The tree of charges, compared with a plain list."""

import random

import pytest

from gatekeeper.state.windows import ChargeWindow


class CountingRows:
    def __init__(self):
        self.rows, self.access_count = {}, 0

    def get(self, table, key):
        self.access_count += 1
        return self.rows.get(key)

    def get_many(self, table, keys):
        return [self.get(table, key) for key in keys]

    def put(self, table, key, value):
        self.access_count += 1
        self.rows[key] = value
        if value is None:
            del self.rows[key]


def reserve_charge(rows, seconds, now, amount):
    window = ChargeWindow(rows, "limit", "key")
    window.expire_charges(seconds, now)
    index = window.append_charge(now, amount)
    window.save_rows()
    return index


@pytest.mark.parametrize(("seconds", "legacy_count"), [(3, 0), (40, 0), (700, 0), (700, 300), (40, 16)])
def test_random_operations_match_a_list_of_charges(seconds, legacy_count):
    generator, rows, now = random.Random(seconds), CountingRows(), 0
    charges = dict.fromkeys(range(250, 250 + legacy_count), (0, 2))
    if charges:
        rows.rows = {"key": (2 * legacy_count, 250, 250 + legacy_count)} | {("key", i): c for i, c in charges.items()}
    for _ in range(2500):
        now += generator.randrange(seconds * 3 // 2) if generator.random() < 0.003 else generator.randrange(2)
        charges = {index: charge for index, charge in charges.items() if now < charge[0] + seconds}
        total = sum(amount for _, amount in charges.values())
        window = ChargeWindow(rows, "limit", "key")
        assert window.expire_charges(seconds, now) == total
        if total and generator.random() < 0.2:
            target, expected_time = generator.randrange(total), None
            for expected_time, amount in charges.values():  # noqa: B007
                if (total := total - amount) <= target:
                    break
            assert window.skip_charges(lambda _, used, target=target: used > target) == expected_time
            index = generator.choice(list(charges))
            window = ChargeWindow(rows, "limit", "key")
            window.release_charge(index, charges[index][1])
            window.save_rows()
            charges[index] = charges[index][0], 0
        else:
            amount = generator.randrange(9)
            charges[reserve_charge(rows, seconds, now, amount)] = now, amount
    for step in range(100):
        reserve_charge(rows, seconds, now + (step + 1) * seconds, 1)
    assert len(rows.rows) <= 4


@pytest.mark.parametrize("expired_count", [1, 2000, 3990, 4000])
def test_charge_after_many_have_expired_accesses_few_rows(expired_count):
    rows = CountingRows()
    for now in range(4000):
        reserve_charge(rows, 5000, now, 1)
    rows.access_count = 0
    reserve_charge(rows, 5000, 4999 + expired_count, 1)
    assert rows.access_count <= 14
    assert ChargeWindow(rows, "limit", "key").total == 4001 - expired_count
