"""The values that `shell()`, `path()`, `url()` and `sql()` return in expressions.

Each module wraps a matcher's result in a `ParsedValue` subclass. Policies access the members listed in its `fields` and
`methods` by name, so those names are public.
"""
