"""Carries a Chat Completions request over the Messages API, which alone returns thinking and its signatures."""

from .errors import Untranslatable, translate_error
from .request import Translation, applies, readdress, translate_request
from .response import ResponseTranslator

__all__ = [
    "ResponseTranslator",
    "Translation",
    "Untranslatable",
    "applies",
    "readdress",
    "translate_error",
    "translate_request",
]
