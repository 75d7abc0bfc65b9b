"""Small inputs that expand to very large values."""

import gzip


def _build_exponential_aliases(repeat):
    return "a0: &a0 {k: v}\n" + "".join(f"a{n + 1}: &a{n + 1} {repeat.replace('@', f'*a{n}')}\n" for n in range(25))


def _build_repeated_aliases(value):
    return f"a: &a {value}\nb: [{'*a, ' * 50_000}]\n"


# Each makes a YAML mapping.
ALIAS_BOMBS = {
    "lists": lambda: _build_exponential_aliases("[@, @, @, @, @, @, @, @, @]"),
    "merges": lambda: _build_exponential_aliases("{<<: [@, @, @, @, @, @, @, @, @]}"),
    "long-text": lambda: _build_repeated_aliases("v" * 2**20),
    "long-key": lambda: _build_repeated_aliases("{? " + "k" * 2**20 + ": 1}"),
}


def build_gzip_bomb(filler, prefix=b""):
    """About 4 GiB once unpacked."""
    return gzip.compress(prefix) + gzip.compress(filler * (2**22 // len(filler))) * 1024
