"""One module for each command, or for a few related commands, with their output formatting.

`dreamd --help` and shell completion import all of these modules. So import the lower layers with `lazy from`, and use
none of their names at module level.
"""
