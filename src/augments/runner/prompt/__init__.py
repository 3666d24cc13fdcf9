"""The system prompt and its parts."""
