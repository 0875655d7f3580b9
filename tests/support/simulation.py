"""Many people on one API key, with ground truth. `python -m tests.support.simulation SEED...` prints the figures.

The model gives everyone the same short and canned answers to common questions, so chats look alike. Each reply has a
thought that the client is shown, often a short and common one, and a hidden signature that names the reply. That counts
as private to whoever owns something in its prompt: a memory, a document, a tool, a tool's result, a question of their
own, or private reasoning that the relay had restored.

Guests share the key, the hosts and the chats: scripts that use Open WebUI's API, people on a connection without the
label, and people who stop a loop to change a thought. They add to the faults, but not to the shares.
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
from tests.support.wire import CHAT, OPEN_WEBUI, SSE, assistant, call, deltas, long_thought, result, system, user

COMMON = ["Hi", "Thanks", "Is this safe?", "Hi,\nplease check.\nThanks", "Look it up.", "Summarise."]
SHORT = ["OK.", "Yes.", "No.", "No. That is a working day.", "I cannot help with that request. " * 10]
CANNED = "As a language model I cannot give legal or medical advice, so please ask someone who is qualified to. " * 8
COMMON_THOUGHTS = ["Let me answer.", "The user greets me.", "I should search."]
ACTIONS = {"ask": 70, "new": 12, "regenerate": 5, "edit": 3, "branch": 3, "clone": 3, "delete": 2, "remember": 2}
ACTIONS |= {"edit a thought": 1, "delete a thought": 1}
GUESTS = ("script", "unlabelled", "stopper")
UNSEEN = "from a reply that did not pass the relay"
_OWNER = re.compile(r"private to (\d+)\b")


@dataclass(frozen=True)
class Said:
    """A message as the client keeps it."""

    message: dict
    signature: str = ""  # of the reply that it really is
    thought: str = ""  # as the client holds it
    is_altered: bool = False  # the user has edited or deleted that
    document: str = ""


@dataclass
class Person:
    number: int
    memories: int
    has_tool: bool
    filter: str  # "inlet" puts words before the newest question, and "outlet" a footer on each answer
    ids: str  # how the model that they use names its calls
    guest: str = ""  # one of GUESTS
    chats: list = field(default_factory=list)


class Simulation:
    def __init__(self, seed, people, brings, location, rules):
        self.random, self.brings, self.location, self.book = random.Random(seed), brings, location, rule_book(rules)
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
        self.guests = [
            Person(people + n, int(chance() < 0.4), False, "", ("random", "counted", "hashed")[n // 3], GUESTS[n % 3])
            for n in range(9)
        ]
        self.now, self.tally, self.misses = 1_800_000_000.0, Counter(), Counter()
        self.owners = {UNSEEN: set()}  # a signature -> whose private things it may quote

    async def run(self, actions):
        for number in range(actions):
            if number % max(actions // 6, 1) == 0:
                self.restart()
            self.now += self.random.uniform(1, 90)
            await self.act(self.random.choice(self.people))
            if number % 4 == 0:
                await self.act(self.random.choice(self.guests))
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
        if person.guest == "script" and action not in ("ask", "new"):
            action = "ask"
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
        elif turns and self.brings and action.endswith("a thought"):
            chat[-1] = altered(chat[-1], action)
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
            if person.guest == "stopper" and self.brings and pick.random() < 0.5:
                await self.stop_and_alter(person, chat)
        if is_common or pick.random() < 0.1:
            text = pick.choice([*SHORT, CANNED])
        else:
            text = " ".join(f"w{pick.getrandbits(24):x}" for _ in range(pick.choice([10, 40, 120, 300])))
        # Leaks need a look-alike of someone else's reply that has no record of its own, so make plenty of those.
        is_unseen = is_common and pick.random() < 0.25
        if is_unseen:
            said = Said(assistant(text), UNSEEN, pick.choice(COMMON_THOUGHTS) if self.brings else "")
        else:
            said = await self.exchange(person, chat, text)
        if pick.random() < 0.03:  # Stop, pressed before the client had shown all that the relay had
            text = text.partition(" ")[0]
        chat.append(
            replace(said, message=assistant(text + ("\n\n(Checked by a filter.)" if person.filter == "outlet" else "")))
        )

    async def stop_and_alter(self, person, chat):
        """Stop during the next step's thought, and a change to the last step's. The next request is Continue."""
        await self.forward(person, chat)
        if self.random.random() < 0.1:
            self.restart()
        chat[-2] = altered(chat[-2], self.random.choice(["edit a thought", "delete a thought"]))
        self.tally["stopped"] += 1

    def body_of(self, person, chat):
        """What Open WebUI sends."""
        prompt = f"It is {datetime.fromtimestamp(self.now, UTC):%A %Y-%m-%d %H:%M}."
        if person.memories:
            prompt += f"\n<memory_context>\nMemory {person.memories}, private to {person.number}\n</memory_context>"
        brings = person.guest not in ("script", "unlabelled")
        messages = [
            said.message | ({"reasoning_content": said.thought} if brings and said.thought else {}) for said in chat
        ]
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

    async def forward(self, person, chat):
        sent = request(f"https://{person.ids}.test{CHAT}", self.body_of(person, chat), OPEN_WEBUI, self.now)
        exchange = await self.relay.forward(sent, self.book)
        messages = json.loads(exchange.forwarded.body)["messages"]
        forwarded = [message for message in messages if message["role"] == "assistant"]
        self.judge(person, chat, forwarded, exchange.report.verdicts, sent.body)
        return sent, exchange, forwarded

    async def exchange(self, person, chat, text, *calls):
        sent, exchange, forwarded = await self.forward(person, chat)
        signature = f"{person.ids} signature {len(self.owners)}"
        restored = (self.owners[one] for one in map(signature_of, forwarded) if one)
        self.owners[signature] = {*_OWNER.findall(sent.body.decode())}.union(*restored)
        is_common = self.random.random() < (0.5 if chat[-1].message["content"] in COMMON else 0.1)
        thought = self.random.choice(COMMON_THOUGHTS) if is_common else long_thought(signature)
        self.relay.receive(exchange, 200, {"content-type": SSE}).whole(signed_reply(thought, signature, text, calls))
        return Said(assistant(text, *calls), signature, thought if self.brings else "")

    def judge(self, person, chat, forwarded, verdicts, sent):
        replies = [said for said in chat if said.signature]
        last_question = max(at for at, said in enumerate(chat) if said.message["role"] == "user")
        running_from = sum(bool(said.signature) for said in chat[:last_question])
        # A clone shows the thoughts in it to its new owner, so what they may quote is no longer private.
        seen = {str(person.number), *_OWNER.findall(sent.decode())}
        seen = seen.union(*(self.owners[said.signature] for said in replies))
        for number, (said, message, verdict) in enumerate(zip(replies, forwarded, verdicts, strict=True)):
            signature, text = signature_of(message), thought_of(message)
            if signature and signature != said.signature:
                self.tally["leaked"] += not self.owners[signature] <= seen
                self.tally["a twin's"] += said.signature != UNSEEN
            if said.is_altered:
                self.tally["altered"] += 1
                self.tally["altered, yet back"] += signature == said.signature or text not in (None, said.thought)
            if said.signature == UNSEEN or not said.signature.startswith(person.ids):
                self.tally["another's text"] += bool(
                    text and not signature and text not in COMMON_THOUGHTS and not said.is_altered
                )
            if not said.signature.startswith(person.ids):  # a clone of another model's chat cannot get its reasoning
                continue
            if number >= running_from and not said.is_altered:
                self.tally["running"] += 1
                self.tally["running lost"] += signature != said.signature
            if person.guest:
                continue
            if said.thought:
                self.tally["texts"] += 1
                self.tally["texts lost"] += text != said.thought
            if not said.is_altered:
                self.tally["messages"] += 1
                self.tally["restored"] += signature == said.signature
                self.misses[verdict.reason] += not signature
                if said.thought in COMMON_THOUGHTS:
                    self.tally["short"] += 1
                    self.tally["short, restored"] += signature == said.signature

    @property
    def share_restored(self):
        return self.tally["restored"] / self.tally["messages"]


def altered(said, action):
    thought = "A thought that the user has rewritten." if action == "edit a thought" else ""
    return replace(said, thought=thought, is_altered=True)


def signed_reply(thought, signature, text, calls):
    """As LiteLLM gives Claude's. Open WebUI keeps the text and drops the block."""
    block = {"type": "thinking", "thinking": thought, "signature": signature}
    answer = {"tool_calls": [{"index": 0, **call} for call in calls]} if calls else {"content": text}
    return deltas({"reasoning_content": thought, "thinking_blocks": [block]}, answer)


def thought_of(message):
    return next((block["thinking"] for block in message.get("thinking_blocks", ())), message.get("reasoning_content"))


def signature_of(message):
    return next((block["signature"] for block in message.get("thinking_blocks", ())), None)


def simulate(seed, people, actions, brings, location=None, rules=""):
    with tempfile.TemporaryDirectory() as folder:
        return asyncio.run(Simulation(seed, people, brings, location or f"{folder}/store.db", rules).run(actions))


if __name__ == "__main__":
    for brings, rules in ((True, ""), (False, ""), (False, "rules: [{restore_unsent: true}]")):
        runs = [simulate(int(seed), 40, 2000, brings, rules=rules) for seed in sys.argv[1:]]
        tally, misses = (sum((getattr(run, name) for run in runs), Counter()) for name in ("tally", "misses"))
        print(
            f"brings thoughts: {brings}, {rules or 'no rules'}, restored {tally['restored'] / tally['messages']:.2%}",
            dict(tally),
        )
        print("  misses:", dict(misses.most_common()))
