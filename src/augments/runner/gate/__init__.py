"""The checks that every tool call passes, and the order in which calls run."""
