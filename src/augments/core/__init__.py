"""Shared types: tools, events, hooks and errors."""
