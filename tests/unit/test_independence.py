"""Nobody's traffic changes what somebody else's request gets."""

import hashlib

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.bench import Bench
from tests.support.wire import OPEN_WEBUI, assistant, call, chat_stream, long_thought, result, system, user

CLIENTS = ("labelled", "unlabelled", "another client")
ACTS = ("answer", "answer", "call", "call", "unseen", "edit", "delete", "switch", "remember")
chats = st.tuples(
    st.sampled_from(CLIENTS),
    st.lists(st.tuples(st.sampled_from(ACTS), st.booleans(), st.booleans()), min_size=2, max_size=8),
)


def play(bench, name, client, acts, counts_its_ids):
    """Yields the body that is forwarded for each of one person's requests.

    Its questions and thoughts are its own. Its calls, and often its answers, are those of everyone else.
    """
    history, prompt, model = [], "Be brief.", "model-a"
    for number, (act, is_long, has_a_common_answer) in enumerate(acts):
        replies = [message for message in history if message["role"] == "assistant"]
        if act in ("edit", "delete") and replies:
            replies[-1]["reasoning_content"] = f"{name} has edited this." * (act == "edit")
        model = "model-b" if act == "switch" else model
        prompt = f"Memory {number} of {name}." if act == "remember" else prompt
        if not history or history[-1]["role"] == "assistant":
            history.append(user(f"Question {number} of {name}?"))
        thought = long_thought(f"{name} {number}") if is_long else f"{name} thinks {number}."
        id = f"lookup:{number}" if counts_its_ids else "call_" + hashlib.sha256(thought.encode()).hexdigest()[:24]
        calls = [call(id)] * (act == "call")
        text = "" if calls else "No." if has_a_common_answer else f"Answer {number} to {name}."
        if act != "unseen":
            yield send(bench, client, [system(prompt), *history], chat_stream(thought, text, *calls), model)
        history += [assistant(text, *calls, reasoning_content=thought), *map(result, calls)]


def send(bench, client, history, response, model):
    def as_sent(message):
        is_sent = client == "labelled" and message.get("reasoning_content")
        return {key: value for key, value in message.items() if key != "reasoning_content" or is_sent}

    headers = {} if client == "another client" else OPEN_WEBUI
    return bench.chat(list(map(as_sent, history)), response, headers=headers, model=model).exchange.forwarded.body


@settings(max_examples=300)
@given(
    mine=chats,
    others=st.lists(chats, min_size=1, max_size=3),
    rules=st.sampled_from(["", "rules: [{restore_unsent: true}]", "rules: [{send_unknown: true}]"]),
    host=st.sampled_from(["llm.test", "api.deepseek.com", "api.groq.com"]),
    counts_its_ids=st.booleans(),
)
def test_other_peoples_chats_change_none_of_my_requests(mine, others, rules, host, counts_its_ids):
    alone = list(play(Bench(rules, host=host), "Ann", *mine, counts_its_ids))
    bench, among_others = Bench(rules, host=host), []
    theirs = [play(bench, f"Colleague {n}", *chat, counts_its_ids) for n, chat in enumerate(others)]
    for chat in theirs:
        next(chat, None)
    for forwarded in play(bench, "Ann", *mine, counts_its_ids):
        among_others.append(forwarded)
        for chat in theirs:
            next(chat, None)
    assert among_others == alone
