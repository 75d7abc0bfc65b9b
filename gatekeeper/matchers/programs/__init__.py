"""What is known of command-line programs, as data.

The YAML files in this package, and the `programs` section of a policy, describe programs under one schema.
`ProgramCatalog` merges them into a `ProgramSpec` for each name.
"""
