"""For `exec` and `shell`: connect a command in the sandbox to this process's pipes or terminal."""
