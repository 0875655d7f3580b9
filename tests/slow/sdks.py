"""The official SDKs as judges: their clients read a response, and their types take a request."""

from functools import cache
from types import UnionType
from typing import Annotated, Literal, Required, Union, get_args, get_origin

import httpx2
import openai
from openai.lib.streaming.chat import ChatCompletionStreamState
from typing_extensions import get_type_hints, is_typeddict


def serving(answer):
    return httpx2.Client(transport=httpx2.MockTransport(answer))


def strict_client(http, base_url="https://llm.test/v1"):
    return openai.OpenAI(
        api_key="sk-test", base_url=base_url, http_client=http, max_retries=0, _strict_response_validation=True
    )


def complete(client, **request):
    """The completion, which for a stream the SDK's own accumulator puts together."""
    response = client.chat.completions.create(**request)
    if not request["stream"]:
        return response
    state = ChatCompletionStreamState()
    for chunk in response:
        state.handle_chunk(chunk)
    return state.current_completion_snapshot


@cache
def fields_of(kind):
    return get_type_hints(kind, include_extras=True)


def conforms(value, kind):
    """Not pydantic: that checks an Iterable only as it is consumed, and lets unknown keys pass."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return any(conforms(value, option) for option in arguments)
    if origin in (Required, Annotated):
        return conforms(value, arguments[0])
    if origin is Literal:
        return any(type(value) is type(option) and value == option for option in arguments)
    if origin is dict:
        return isinstance(value, dict) and all(conforms(inner, arguments[1]) for inner in value.values())
    if origin:  # a list, by one of its several names
        return isinstance(value, list) and all(conforms(inner, arguments[0]) for inner in value)
    if is_typeddict(kind):
        fields = fields_of(kind)
        required = {name for name, field in fields.items() if get_origin(field) is Required}
        fits = isinstance(value, dict) and required <= value.keys() <= fields.keys()
        return fits and all(conforms(inner, fields[name]) for name, inner in value.items())
    return kind is object or type(value) is kind
