"""Takes think markup out of an answer, where a reasoning item that the relay has put back may have caused it.

A server can take that item's closing tag for the end of the new thought, and then leaves the thought in the answer.
vLLM did so for Qwen3; its version 0.36 looks only at the running turn.
"""

from ...model import Json, Object
from ...wire.jsontext import string
from ..base import Event, Rewriter
from ..inline import Pairs, leading

_WHOLE_TEXTS = ("output_text", "response.output_text.done")


class LeakedTags(Rewriter):
    is_a_precaution = True

    def __init__(self, pairs: Pairs) -> None:
        self._pairs = pairs
        self._start: str | None = ""  # the text so far, until the answer itself has begun

    def may_change(self, data: bytes) -> bool:
        return b"output_text" in data

    def event(self, event: Object) -> list[Event]:
        if event.get("type") != "response.output_text.delta":
            return [self.whole(event)]
        if self._start is None:
            return [event]
        text = self._start + string(event.get("delta"))
        may_become_a_tag = any(opening.startswith(text.lstrip()) for opening, _ in self._pairs)
        answer = "" if may_become_a_tag else self._answer_in(text)
        self._start = None if answer else text
        self.is_done = bool(answer) and answer == text
        return [event if answer == event.get("delta") else event | {"delta": answer}]

    def whole(self, body: Object) -> Object:
        cleaned = self._cleaned(body)
        return body if cleaned == body else dict(cleaned)

    def _cleaned(self, value: Json) -> Json:
        if isinstance(value, list):
            return [self._cleaned(entry) for entry in value]
        if not isinstance(value, dict):
            return value
        if value.get("type") in _WHOLE_TEXTS and isinstance(value.get("text"), str):
            return value | {"text": self._answer_in(value["text"])}
        return {name: self._cleaned(member) for name, member in value.items()}

    def _answer_in(self, text: str) -> str:
        return found[1] if (found := leading(text, self._pairs)) else text
