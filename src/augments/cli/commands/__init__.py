"""The commands. Each does its slow imports when it runs, so that start-up stays fast."""
