"""Scripted upstreams. Some refuse what the real provider would take with a worse answer, so that a loss shows."""

from .anthropic import BoundClaude, Claude
from .chat import DeepSeek, Gemini, Kimi, Mistral, OpenRouterClaude, OpenRouterGpt, RefusesItsField, WantsAnotherField
from .ollama import Ollama
from .responses import CurrentGpt, OpenAI

__all__ = [
    "BoundClaude",
    "Claude",
    "CurrentGpt",
    "DeepSeek",
    "Gemini",
    "Kimi",
    "Mistral",
    "Ollama",
    "OpenAI",
    "OpenRouterClaude",
    "OpenRouterGpt",
    "RefusesItsField",
    "WantsAnotherField",
]
