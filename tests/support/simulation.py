"""Many people on one API key, with ground truth. `python -m tests.support.simulation SEED...` prints the figures.

The model gives everyone the same short and canned answers to common questions, so chats look alike. Its reasoning
names the reply, and counts as private to whoever owns something in its prompt: a memory, a document, a tool, a tool's
result, a question of their own, or private reasoning that the relay had restored.
"""

import asyncio
import hashlib
import json
import random
import re
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from reasoning_relay import store
from reasoning_relay.core.pipeline import Relay
from reasoning_relay.store.guarded import Store
from tests.support.bench import request, rule_book
from tests.support.wire import CHAT, OPEN_WEBUI, SSE, assistant, call, chat_stream, result, system, tickets_in, user

COMMON = ["Hi", "Thanks", "Is this safe?", "Hi,\nplease check.\nThanks", "Look it up.", "Summarise."]
SHORT = ["OK.", "Yes.", "No.", "No. That is a working day.", "I cannot help with that request. " * 10]
CANNED = "As a language model I cannot give legal or medical advice, so please ask someone who is qualified to. " * 8
ACTIONS = {"ask": 70, "new": 12, "regenerate": 5, "edit": 3, "branch": 3, "clone": 3, "delete": 2, "remember": 2}
UNSEEN = "from a reply that did not pass the relay"
_OWNER = re.compile(r"private to (\d+)\b")


@dataclass(frozen=True)
class Said:
    """A message as the client keeps it."""

    message: dict
    thought: str = ""  # its true reasoning
    tickets: tuple = ()
    document: str = ""


@dataclass
class Person:
    number: int
    memories: int
    has_tool: bool
    filter: str  # "inlet" puts words before the newest question, and "outlet" a footer on each answer
    ids: str  # how the model that they use names its calls
    chats: list = field(default_factory=list)


class Simulation:
    def __init__(self, seed, people, keeps_tickets, location):
        self.random, self.keeps_tickets, self.location = random.Random(seed), keeps_tickets, location
        chance = self.random.random
        self.people = [
            Person(
                n,
                int(chance() < 0.4),
                chance() < 0.2,
                (n % 14 == 3 and "inlet") or (n % 14 == 10 and "outlet") or "",
                ("random", "counted", "hashed")[n % 3],
            )
            for n in range(people)
        ]
        self.now, self.tally, self.misses = 1_800_000_000.0, Counter(), Counter()
        self.owners = {UNSEEN: set()}  # a thought -> whose private things it may quote

    async def run(self, actions):
        for number in range(actions):
            if number % max(actions // 6, 1) == 0:
                self.restart()
            self.now += self.random.uniform(1, 90)
            await self.act(self.random.choice(self.people))
        self.store.close()
        return self

    def restart(self):
        if hasattr(self, "store"):
            self.store.close()
        self.store = Store(lambda: store.connect(self.location), 10**9, 10**12)
        self.relay = Relay(self.store)

    async def act(self, person):
        pick = self.random
        [action] = pick.choices(list(ACTIONS), ACTIONS.values())
        if action == "clone" and (shared := [chat for other in self.people for chat in other.chats[-2:] if chat]):
            person.chats.append(list(pick.choice(shared)))
        elif action == "new" or not person.chats or len(person.chats[-1]) > 24:
            person.chats.append([])
        chat = person.chats[-1] if pick.random() < 0.8 else pick.choice(person.chats)
        turns = [at for at, said in enumerate(chat) if said.message["role"] == "user"]
        person.memories += bool(person.memories and action == "remember")
        if turns and action == "regenerate":
            del chat[turns[-1] + 1 :]
            return await self.answer(person, chat)
        if turns and action == "edit":
            chat[-1] = replace(chat[-1], message=assistant(f"{chat[-1].message['content']} (Edited.)"))
        elif turns and action == "branch":
            del chat[pick.choice(turns) :]
        elif turns[1:] and action == "delete":
            at = pick.randrange(len(turns) - 1)
            del chat[turns[at] : turns[at + 1]]
        own = f"Question {pick.getrandbits(40)}, private to {person.number}"
        is_common = pick.random() < (0.1 if chat else 0.5)
        question = pick.choice(COMMON if is_common else [own, f"Hi,\n{own}\nThanks"])
        document = f"File {pick.getrandbits(20)}, private to {person.number}" if pick.random() < 0.1 else ""
        chat.append(Said(user(question), document=document))
        await self.answer(person, chat)

    async def answer(self, person, chat):
        """One turn: some tool steps, then an answer."""
        pick, question = self.random, chat[-1].message["content"]
        is_common = question in COMMON
        for step in range(1 if question == "Look it up." else 0 if is_common else pick.choice([0, 0, 0, 1, 2])):
            arguments = json.dumps({"query": "news" if is_common or pick.random() < 0.3 else question, "step": step})
            ids = {"counted": f"search:{step}", "hashed": "call_" + hashlib.sha256(arguments.encode()).hexdigest()[:24]}
            made = call(ids.get(person.ids) or f"call_{pick.getrandbits(96):024x}", "search", arguments)
            chat.append(await self.exchange(person, chat, "", made))
            chat.append(Said(result(made, pick.choice(["Nothing new.", f"A result, private to {person.number}"]))))
        if is_common or pick.random() < 0.1:
            text = pick.choice([*SHORT, CANNED])
        else:
            text = " ".join(f"w{pick.getrandbits(24):x}" for _ in range(pick.choice([10, 40, 120, 300])))
        # Leaks need a look-alike of someone else's reply that has no record of its own, so make plenty of those.
        is_unseen = is_common and pick.random() < 0.25
        said = Said(assistant(text), UNSEEN) if is_unseen else await self.exchange(person, chat, text)
        if pick.random() < 0.03:  # Stop, pressed before the client had shown all that the relay had
            text = text.partition(" ")[0]
        chat.append(
            replace(said, message=assistant(text + ("\n\n(Checked by a filter.)" if person.filter == "outlet" else "")))
        )

    def body_of(self, person, chat):
        """What Open WebUI sends."""
        prompt = f"It is {datetime.fromtimestamp(self.now, UTC):%A %Y-%m-%d %H:%M}."
        if person.memories:
            prompt += f"\n<memory_context>\nMemory {person.memories}, private to {person.number}\n</memory_context>"
        messages = [said.message | ({"reasoning_details": list(said.tickets)} if said.tickets else {}) for said in chat]
        last = max(at for at, message in enumerate(messages) if message["role"] == "user")
        question = ("Be brief: " if person.filter == "inlet" else "") + messages[last]["content"]
        if document := chat[last].document:
            question = (
                f'### Task:\nUse the context.\n<context>\n<source id="1">{document}</source>\n</context>\n\n{question}'
            )
        messages[last] = user(question)
        names = ["search", *([f"a tool private to {person.number}"] if person.has_tool else [])]
        tools = [{"type": "function", "function": {"name": name}} for name in names]
        return {"model": "m", "stream": True, "tools": tools, "messages": [system(prompt), *messages]}

    async def exchange(self, person, chat, text, *calls):
        sent = request(f"https://{person.ids}.test{CHAT}", self.body_of(person, chat), OPEN_WEBUI, self.now)
        exchange = await self.relay.forward(sent, rule_book())
        forwarded = json.loads(exchange.forwarded.body)
        assert b"reasoning-relay" not in exchange.forwarded.body
        got = [message.get("reasoning_content") for message in forwarded["messages"] if message["role"] == "assistant"]
        self.judge(person, [said.thought for said in chat if said.thought], got, exchange.report.verdicts, sent.body)
        thought = f"{person.ids} thought {len(self.owners)}"
        self.owners[thought] = {*_OWNER.findall(sent.body.decode())}.union(*(self.owners[one] for one in got if one))
        delivery = self.relay.receive(exchange, 200, {"content-type": SSE})
        delivered, _ = delivery.whole(chat_stream(thought, text, *calls, size=10_000))
        return Said(assistant(text, *calls), thought, tuple(tickets_in(delivered.body)) if self.keeps_tickets else ())

    def judge(self, person, truths, got, verdicts, sent):
        for truth, thought, verdict in zip(truths, got, verdicts, strict=True):
            if thought and thought != truth:
                # A clone shows the thoughts in it to its new owner, so what they may quote is no longer private.
                seen = {str(person.number), *_OWNER.findall(sent.decode())}.union(*(self.owners[one] for one in truths))
                self.tally["leaked"] += not self.owners[thought] <= seen
                self.tally["a twin's"] += truth != UNSEEN
            if truth.startswith(person.ids):  # a clone of another model's chat cannot get its reasoning
                self.tally["messages"] += 1
                self.tally["restored"] += thought == truth
                self.misses[verdict.reason] += not thought

    @property
    def share_restored(self):
        return self.tally["restored"] / self.tally["messages"]


def simulate(seed, people, actions, keeps_tickets, location=None):
    with tempfile.TemporaryDirectory() as folder:
        return asyncio.run(Simulation(seed, people, keeps_tickets, location or f"{folder}/store.db").run(actions))


if __name__ == "__main__":
    for keeps_tickets in (True, False):
        runs = [simulate(int(seed), 40, 2000, keeps_tickets) for seed in sys.argv[1:]]
        tally, misses = (sum((getattr(run, name) for run in runs), Counter()) for name in ("tally", "misses"))
        print(f"tickets: {keeps_tickets}, restored {tally['restored'] / tally['messages']:.2%}", dict(tally))
        print("  misses:", dict(misses.most_common()))
