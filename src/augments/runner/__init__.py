"""Run an agent. Start reading at `loop`."""
