"""Share the user's toolchains with a local sandbox. `table` describes each tool, and `planner` applies it."""
