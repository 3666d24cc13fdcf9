"""Adapters for openai-agents. It is slow to import, so import these only where a model or its tools are used."""
