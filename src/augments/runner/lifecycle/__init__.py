"""Start, resume and end a run. `agent_run` is the usual kind; `command_run` and `shell_run` have no model."""
