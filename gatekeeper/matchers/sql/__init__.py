"""Static analysis of SQL text, in one dialect or in each of the common dialects.

A lexer splits the text into statements, sqlglot parses them, and each is summarized as a `Statement`.
"""
