"""Runs on disk: writing them, and reading, forking and removing them."""
