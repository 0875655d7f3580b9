"""Open WebUI's captured traffic: how much reasoning comes back, with and without the label, and that none is wrong."""

import json
import re
from typing import NamedTuple

import pytest

from tests.slow.shared_data import load
from tests.support.bench import Bench, WideBench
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


class Message(NamedTuple):
    where: tuple  # the capture and the exchange
    before: dict
    after: dict
    right: set  # any of these texts is its own
    responses: str  # those that it came from, if they are this model's
    is_foreign: bool  # it came from another model


def replay(folder, random_ids, kind=Bench):
    """Each assistant message of each request, as sent and as forwarded."""
    for key, capture in load(f"open-webui/{folder}/*/*.json").items():
        version, name = key.split("/")
        exchanges = (with_random_ids(capture) if random_ids and not name.startswith("ids_") else capture)["exchanges"]
        bench, replies, steps = kind(RULES), [], []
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
            sent = [message for message in sent if not is_only_a_thought(message)]
            sources = SOURCES.get((name, version, number)) or SOURCES.get((name, None, number)) or steps
            for before, after, source in zip(sent, forwarded, sources[: len(sent)], strict=True):
                origins = [] if source is None else source if isinstance(source, set) else [source]
                own = [n for n in origins if exchanges[n]["request"]["body"].get("model") == turn.body.get("model")]
                right = {replies[n] for n in own if replies[n]}
                if name != "regenerate" and len(right) > 1:  # there they are twins, and either is right
                    right = {"\n".join(replies[n] for n in sorted(own))}
                responses = "".join(exchanges[n]["response"]["body"] for n in own)
                yield Message((key, number), before, after, right, responses, bool(origins) and not own)
            replies.append(reasoning_of(response["body"]) if response["status"] == 200 else None)
            is_task = not request["body"].get("stream") and "### Task" in str(request["body"]["messages"][-1])
            steps += [] if is_task else [number]


def is_only_a_thought(message):
    return "reasoning_content" in message and not (message["content"] or message.get("tool_calls"))


def seals_on(message):
    return set(re.findall(r'"(?:signature|thought_signature|data)": "([^"]+)"', json.dumps(message)))


with_either_ids = pytest.mark.parametrize("random_ids", [False, True], ids=["as captured", "with random ids"])


@with_either_ids
def test_with_restore_unsent_dropped_text_comes_back_and_none_is_wrong(random_ids):
    restored, missed, wrong = 0, [], []
    for message in replay("captures", random_ids, WideBench):
        before, after = carried(message.before), carried(message.after)
        if before and before == after:
            continue
        if after in message.right:
            restored += 1
        elif after:
            wrong.append((*message.where, after, message.right))
        elif message.right:
            missed.append((*message.where, message.right))
    print(f"restored {restored} of {restored + len(missed)}; missed: {missed}")
    assert wrong == []
    assert restored > 200
    assert restored / (restored + len(missed)) >= (0.95 if random_ids else 0.9), missed


@with_either_ids
def test_with_the_label_no_message_gets_anothers_reasoning(random_ids):
    exact, as_brought, missed, wrong, sealed, foreign = 0, [], [], [], 0, 0
    for message in replay("captures-labelled", random_ids):
        before, after, seals = carried(message.before), carried(message.after), seals_on(message.after)
        wrong += [(*message.where, seal) for seal in seals if f'"{seal}"' not in message.responses]
        sealed += bool(seals)
        foreign += message.is_foreign and bool(before)
        if after in message.right:
            exact += 1
        elif after and after == before and not message.is_foreign:  # edited, joined, or older than the capture
            as_brought.append(message.where)
        elif after:
            wrong.append((*message.where, after, message.right))
        elif message.right and before:
            missed.append((*message.where, message.right))
    print(f"exact {exact}, as brought {len(as_brought)}, signed {sealed}, foreign {foreign}; missed: {missed}")
    assert wrong == []
    assert exact > 400 and sealed and foreign
    assert exact / (exact + len(as_brought) + len(missed)) >= 0.9 and len(missed) <= 6, missed
