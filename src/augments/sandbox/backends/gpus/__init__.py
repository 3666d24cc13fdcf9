"""Shared code for `sandbox.gpus`: each vendor's driver, and the choice among a machine's GPUs."""
