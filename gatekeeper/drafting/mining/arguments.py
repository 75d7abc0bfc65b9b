"""Statistics on the values at one argument path, over all runs. No possible customer data is stored."""

import re
from collections import Counter
from dataclasses import dataclass, field

from gatekeeper.drafting.mining import names
from gatekeeper.drafting.mining.results import compute_quantile

_CHOICE = re.compile(r"[a-z]{1,20}(?:[ _-][a-z]{1,20}){0,3}|[A-Z]{1,12}(?:_[A-Z]{1,12}){0,3}|[A-Z][a-z]{1,20}")
_MAX_STORED_VALUES, _MAX_CHOICES = 64, 8
# A value is quoted only if this many different conversations used it.
MIN_CONVERSATIONS = 3
_ROUND_NUMBERS: tuple[int, ...] = tuple(digit * 10**power for power in range(18) for digit in (1, 2, 5))
_MIN_UPPER_BOUND = 10
_MAX_TRACEABLE_LENGTH = 200
# Anything shorter turns up in a conversation by chance.
_MIN_TRACEABLE_LENGTH = 3
_MAJORITY_RATIO = 0.8
_MIN_DISTINCT = 15
# A model now and then rewords a phrase, such as an address, so it takes many to show that it does not.
_MIN_PHRASES = 100


@dataclass(slots=True)
class ValueStatistics:
    """Counts of the values observed at one argument path of a tool."""

    name: str
    count: int = 0
    number_count: int = 0
    # How many are long enough to tell where they came from, and are not free text.
    traceable_count: int = 0
    phrase_count: int = 0
    distinct: set[int] = field(default_factory=set)
    # Of calls that succeeded: numbers rounded up, their signs, and the conversations that used each choice.
    sizes: Counter[float] = field(default_factory=Counter)
    signs: Counter[float] = field(default_factory=Counter)
    conversations_by_choice: dict[str, set[int]] = field(default_factory=dict)

    def add_value(self, value: str | float, succeeded: bool, conversation: int) -> None:
        """Count `value`. If its call `succeeded`, also count its magnitude and sign, or its use as a choice."""
        text = str(value)
        self.count += 1
        self.traceable_count += _MIN_TRACEABLE_LENGTH <= len(text) <= _MAX_TRACEABLE_LENGTH and "\n" not in text
        self.phrase_count += " " in text
        if not self.is_varied:
            self.distinct.add(hash(text))
        if not isinstance(value, str):
            self.number_count += 1
            if succeeded:
                self.sizes[round_up_number(value)] += 1
                self.signs[(value > 0) - (value < 0)] += 1
        elif succeeded and self._can_store_choice(value):
            conversations = self.conversations_by_choice.setdefault(value, set())
            if len(conversations) < MIN_CONVERSATIONS:
                conversations.add(conversation)

    def _can_store_choice(self, value: str) -> bool:
        """Return whether `value` looks like an enumerated option that is safe to store, and there is room."""
        has_capacity = value in self.conversations_by_choice or len(self.conversations_by_choice) < _MAX_STORED_VALUES
        return has_capacity and names.is_choice(self.name) and bool(_CHOICE.fullmatch(value))

    @property
    def is_varied(self) -> bool:
        """Whether there are enough distinct values to generalize beyond the recorded tasks."""
        return len(self.distinct) >= _MIN_DISTINCT

    @property
    def is_traceable(self) -> bool:
        """Whether most values are distinctive enough that finding one in a conversation shows its origin."""
        may_be_reworded = self.phrase_count > (1 - _MAJORITY_RATIO) * self.count and self.count < _MIN_PHRASES
        return self.traceable_count >= _MAJORITY_RATIO * self.count and not may_be_reworded

    @property
    def choices(self) -> list[str]:
        """The 2 to 8 values that several conversations used, if the argument is an enumeration; otherwise []."""
        common = sorted(
            value
            for value, conversations in self.conversations_by_choice.items()
            if len(conversations) == MIN_CONVERSATIONS
        )
        return common if 2 <= len(common) <= _MAX_CHOICES else []

    @property
    def is_quantity(self) -> bool:
        """Whether most values are numbers, and the name does not suggest an identifier."""
        return bool(self.sizes) and 2 * self.number_count > self.count and not names.is_label(self.name)

    @property
    def upper_bound(self) -> float:
        """A round number above the 99th percentile, which leaves a margin and reveals no recorded value."""
        return round_up_number(max(compute_quantile(self.sizes, 0.99) + 1, _MIN_UPPER_BOUND))

    @property
    def min_sign(self) -> float:
        """The sign (-1, 0 or 1) of the 2nd percentile of the values."""
        return compute_quantile(self.signs, 0.02)


def round_up_number(number: float) -> int:
    """Return the least of 1, 2, 5, 10, 20, 50... that is at least `number`, up to 5e17."""
    return next((candidate for candidate in _ROUND_NUMBERS if candidate >= number), _ROUND_NUMBERS[-1])
