"""OpenAI's Chat Completions, which nearly every provider speaks, each with reasoning in a form of its own."""

from .dialect import ChatCompletions

__all__ = ["ChatCompletions"]
