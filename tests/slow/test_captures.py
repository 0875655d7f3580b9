"""Captures of Open WebUI's traffic: how much dropped text reasoning comes back, and that none is wrong."""

import json
import re

import pytest

from tests.slow.shared_data import load
from tests.support.bench import Bench
from tests.support.wire import random_id

FIELDS = ("reasoning_content", "reasoning", "thinking")
TAGGED = re.compile(r"(?:<think>|<thinking>|<reason>|<\|begin_of_thought\|>|\[THINK\])(.*?)(?:</|<\|end|\[/|$)", re.S)
RULES = 'rules: [{tags: ["[THINK]", "[/THINK]"]}]'


def with_random_ids(capture):
    ids = {}
    pattern = r"\b(?:call|toolu|tool)_(?:\d[ab]?|x\d)\b"
    return json.loads(re.sub(pattern, lambda found: ids.setdefault(found[0], random_id()), json.dumps(capture)))


def reasoning_of(body):
    """Its text reasoning, read without the relay."""
    reasoning, text = "", ""
    for line in body.splitlines():
        if (line := line.removeprefix("data: ")).startswith("{"):
            data = json.loads(line)
            choice = data["choices"][0] if "choices" in data else data
            part = choice.get("delta") or choice.get("message") or {}
            if "reasoning_details" in part or isinstance(part.get("content"), list):
                return None
            reasoning += "".join(part.get(field) or "" for field in FIELDS)
            text += part.get("content") or ""
    return reasoning or "".join(TAGGED.findall(text))


def carried(message):
    return "".join(message.get(field) or "" for field in FIELDS) or "".join(TAGGED.findall(str(message["content"])))


# Model-labelled, from reading the captures: where the nth assistant message is not the nth reply, the exchange that
# each one came from. A key is (capture, version or None for both, exchange). A set means that the client fused them.
SOURCES = {
    ("code_interpreter", None, 2): [{0, 1}],
    ("continued", None, 2): [{0, 1}],
    ("continued_with_call", None, 3): [{0, 1}, 2],
    ("regenerate", None, 2): [{0, 1}],
    ("regenerate_guided", "0.9.5", 2): [1],
    ("regenerate_guided", None, 3): [1, 2],
    ("temporary_chat", None, 0): [None, None],
    ("temporary_chat", None, 1): [None, None, 0],
    ("api_passthrough", None, 0): [None],
    ("stop_in_second_step", "0.9.5", 2): [1],
    **{(name, "0.9.5", 2): [{0, 1}] for name in ("ids_empty", "ids_missing", "ids_repeated")},
    **{(name, "0.9.5", 3): [{0, 1}, 2] for name in ("ids_empty", "ids_missing")},
    ("ids_repeated", "0.9.5", 3): [{0, 1, 2}],
    ("ids_repeated", "0.9.5", 4): [{0, 1, 2}, 3],
    **{("ids_repeated_same_arguments", "0.9.5", n): [{0, 1}, 2, 3, 4][: n - 1] for n in range(2, 6)},
    **{("compaction", "0.12.4", n): [n - 2] for n in (3, 8, 13)},
    **{("compaction", "0.12.4", n): [n - 1] for n in (6, 11)},
}


@pytest.mark.parametrize("random_ids", [False, True], ids=["as captured", "with random ids"])
def test_dropped_text_reasoning_comes_back_and_none_is_wrong(random_ids):
    restored, missed, wrong = 0, [], []
    for key, capture in load("open-webui/captures/*/*.json").items():
        version, name = key.split("/")
        exchanges = (with_random_ids(capture) if random_ids and not name.startswith("ids_") else capture)["exchanges"]
        bench, replies, steps = Bench(RULES), [], []
        for number, exchange in enumerate(exchanges):
            request, response = exchange["request"], exchange["response"]
            turn = bench.send(
                request["body"],
                [response["body"].encode()],
                url="http://upstream.test" + request["path"],
                headers=request["headers"],
                status=response["status"],
                reply_headers={"content-type": response["headers"]["Content-Type"]},
            )
            if "messages" not in request["body"]:
                continue
            sent, forwarded = (
                [m for m in b["messages"] if m["role"] == "assistant"] for b in (request["body"], turn.body)
            )
            sources = SOURCES.get((name, version, number)) or SOURCES.get((name, None, number)) or steps
            for before, after, source in zip(sent, forwarded, sources[: len(sent)], strict=True):
                origins = [] if source is None else source if isinstance(source, set) else [source]
                same_model = [
                    n for n in origins if exchanges[n]["request"]["body"].get("model") == turn.body.get("model")
                ]
                right = {replies[n] for n in same_model if replies[n]}
                if carried(before) and carried(before) == carried(after):
                    continue
                if name != "regenerate" and len(right) > 1:  # there they are twins, and either is right
                    right = {"\n".join(replies[n] for n in sorted(same_model))}
                if carried(after) in right:
                    restored += 1
                elif carried(after):
                    wrong.append((key, number, carried(after), right))
                elif right:
                    missed.append((key, number, right))
            replies.append(reasoning_of(response["body"]) if response["status"] == 200 else None)
            is_task = not request["body"].get("stream") and "### Task" in str(request["body"]["messages"][-1])
            steps += [] if is_task else [number]
    print(f"restored {restored} of {restored + len(missed)}; missed: {missed}")
    assert wrong == []
    assert restored > 200
    assert restored / (restored + len(missed)) >= (0.95 if random_ids else 0.9), missed
