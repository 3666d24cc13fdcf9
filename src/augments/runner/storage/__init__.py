"""The files of a run: its log, its checkpoints and its agent."""
