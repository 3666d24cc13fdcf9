"""Run an agent in the foreground, once or as a chat, and show its progress and its result."""
