"""JSON Schema support for analysis and drafting: `$ref` resolution, normalization and example values."""
