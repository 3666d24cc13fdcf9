"""A loopback server for each wire API. Each refuses what the vendor's does, and caches by the vendor's rules."""

from support.vendors.anthropic import Anthropic, Bedrock, Vertex
from support.vendors.base import Say
from support.vendors.chat import Chat, Ollama, OpenRouter
from support.vendors.gemini import Gemini
from support.vendors.responses import Azure, Responses

__all__ = ["Anthropic", "Azure", "Bedrock", "Chat", "Gemini", "Ollama", "OpenRouter", "Responses", "Say", "Vertex"]
