"""Scripted upstreams. Some refuse what the real provider would take with a worse answer, so that a loss shows."""

from .anthropic import BoundClaude, Claude
from .chat import (
    Cerebras,
    DeepSeek,
    Gateway,
    Gemini,
    Groq,
    Kimi,
    Mistral,
    OpenRouterClaude,
    OpenRouterGpt,
    RefusesItsField,
    Strict,
    WantsAnotherField,
)
from .ollama import Ollama
from .responses import CurrentGpt, OpenAI

__all__ = [
    "BoundClaude",
    "Cerebras",
    "Claude",
    "CurrentGpt",
    "DeepSeek",
    "Gateway",
    "Gemini",
    "Groq",
    "Kimi",
    "Mistral",
    "Ollama",
    "OpenAI",
    "OpenRouterClaude",
    "OpenRouterGpt",
    "RefusesItsField",
    "Strict",
    "WantsAnotherField",
]
