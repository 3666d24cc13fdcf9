"""Many tasks for one agent: what a task declares, files of tasks, and running them concurrently."""
