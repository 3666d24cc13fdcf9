"""Lend the user's toolchains to a local sandbox. `table` has the facts, and `lending` the mechanism."""
