"""`probe`: plays a tool loop and a second turn with a provider, and reports each step as it ends."""

import getpass
import os
import re
import sys
import tempfile
from argparse import Namespace
from contextlib import closing
from pathlib import Path

from ..core.dialects import DIALECTS
from ..core.dialects.chat import FIELD, STRIP
from ..core.healing.trials import lesson_as_rule
from ..core.lessons import Lesson, merged
from ..core.model import Object
from ..core.rules.reader import load_rules
from ..core.text import printable
from ..fixtures.format import SUFFIX
from ..fixtures.record import Recorder
from ..probe import CannotTell
from ..probe.chat import FOLLOW_UP, HARDER_QUESTION, MOST_TOKENS, QUESTION, Answered, Chat, Refused
from ..probe.measuring import ADDED_WORDS, Measurement, Meter, Result
from ..probe.provider import MOST_REQUESTS, Provider

KEY_VARIABLE = "REASONING_PROBE_KEY"
_MOST_STEPS = 3
_HINTS = dict.fromkeys(("HTTP 401", "HTTP 403"), f" Is the right key in {KEY_VARIABLE}?")
_HINTS["HTTP 404"] = " Check the model's name, and the path of the URL, such as /v1."
_ABOUT_THE_LABEL = (
    "Open WebUI must send them for that. For Claude or Model IDs, set the connection's Provider to llama.cpp; "
    "for Azure, add the rule `restore_unsent: true`"
)


def run(arguments: Namespace) -> int:
    """0 if the running turn is read and no rule would do better, 2 if it cannot tell, and otherwise 1."""
    book = load_rules(arguments.rules)
    if arguments.record:
        arguments.record.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        provider = Provider(arguments.url, _key())
        if not arguments.model:
            return _list_models(provider)
        name, origin = printable(arguments.model), provider.address.origin
        _say("Probing", f"{name} at {origin}, with at most {MOST_REQUESTS} small requests")
        return _probe(Chat(provider, provider.find_dialect(), arguments.model, book), arguments.record)
    except CannotTell as error:
        _say("Cannot tell", str(error))
        return 2
    except (KeyboardInterrupt, EOFError):
        return 130


def _key() -> str:
    if KEY_VARIABLE in os.environ or not sys.stdin.isatty():
        return os.environ.get(KEY_VARIABLE, "").strip()
    return getpass.getpass("The provider's API key (Enter for none): ").strip()


def _say(topic: str, text: str) -> None:
    print(f"{topic + ':':<19}{text}", flush=True)


def _list_models(provider: Provider) -> int:
    models = provider.models(provider.find_dialect())
    print(*map(printable, models), sep="\n")
    print("Name one of these with --model." if models else "The provider lists no models.", file=sys.stderr)
    return 0 if models else 2


def _probe(chat: Chat, folder: Path | None) -> int:
    try:
        steps = _play(chat)
        needs_the_relay = _compare_with_no_relay(chat, steps)
        is_read, rule = _measure(chat, steps)
    finally:
        if folder:
            _record(chat, folder)
        tokens = f"{chat.prompt_tokens:,} prompt and {chat.completion_tokens:,} completion tokens"
        _say("Spent", f"{chat.provider.requests} of {MOST_REQUESTS} requests, {tokens}")
    return _conclude(steps, needs_the_relay, is_read, rule)


def _play(chat: Chat) -> list[Answered]:
    """The steps of a tool loop, and last that of a second turn."""
    try:
        steps = [_first_call(chat)]
        while steps[-1].reply.calls and len(steps) < _MOST_STEPS:
            steps.append(chat.ask(chat.history_after(steps[-1])))
        if steps[-1].reply.calls:
            raise CannotTell("the model does not stop calling the tool")
        steps.append(chat.ask([*chat.history_after(steps[-1]), {"role": "user", "content": FOLLOW_UP}]))
    except Refused as refusal:
        hint = _HINTS.get(str(refusal).partition(",")[0], "")
        raise CannotTell(f"a request through the relay failed: {str(refusal).rstrip('.')}.{hint}") from None
    plan = steps[-1].exchange.plan
    is_bridged = plan.bridge or plan.provider_dialect is DIALECTS["ollama"]
    way = f", over {steps[-1].exchange.forwarded.path}" if is_bridged else ""
    effort = ". The model thinks only if Reasoning Effort is set" if chat.effort else ""
    _say("With the relay", f"a tool loop and a second turn work{way}{effort}")
    for refusal_text in dict.fromkeys(chat.refusals):
        _say("Healed", refusal_text)
    return steps


def _first_call(chat: Chat) -> Answered:
    step = chat.start(QUESTION)
    if step.exchange.plan.is_switched_off:
        raise CannotTell("your rules switch the relay off for this model, with `untouched`")
    if step.has_reasoning and not step.reply.calls and step.reply.finish != "length":
        step = chat.start(QUESTION)  # a small model misses a call now and then
    if step.is_signed or not step.has_reasoning:
        chat.effort = "" if step.has_reasoning else "high"
        step = chat.start(HARDER_QUESTION)
    if not step.reply.calls and step.reply.finish == "length":
        raise CannotTell(f"the model had made no tool call after {MOST_TOKENS:,} tokens")
    if not step.has_reasoning:
        raise CannotTell("the model returns no reasoning, even when it is asked to think. So there is none to restore")
    if not step.reply.calls:
        raise CannotTell("the model answered without calling the tool")
    return step


def _compare_with_no_relay(chat: Chat, steps: list[Answered]) -> bool:
    """Whether the model fares worse without it."""
    for step, what in ((steps[-2], "the tool loop"), (steps[-1], "the second turn")):
        if refusal := chat.refusal_without_the_relay(step):
            _say("Without the relay", f"{what} fails: {refusal}")
            return True
    is_lost = any(step.exchange.report.added for step in steps)
    _say("Without the relay", "both work, but the reasoning is not sent back" if is_lost else "both work alike")
    return is_lost


def _measure(chat: Chat, steps: list[Answered]) -> tuple[bool, Object]:
    """Whether the running turn is read, and the keys of a rule that would do better."""
    running, finished = Meter(chat, steps[-2], steps[:-2]), Meter(chat, steps[-1], steps[:-1])
    found = _measured(running, {})
    rule: Object = {}
    if found.result is Result.NOT_SENT and not steps[-2].exchange.plan.lesson:
        _say("Running turn", _described(found, running))
        raise CannotTell("the rules keep the reasoning from this model. To try it, override that rule with --rules")
    if running.is_signed and found.result is Result.NOT_READ:
        cause = "The model may have thought too little, or the provider may not count signed reasoning"
        raise CannotTell(f"the reasoning made a difference of only {found.tokens} prompt tokens. {cause}")
    _say("Running turn", _described(found, running))
    is_read = found.result is Result.READ
    if not is_read:
        rule = {} if running.is_signed else running.rule_for_the_running_turn()
        _say("Running turn", "read under the rule below" if rule else "no other field, flag or tag is read either")
    if is_read or rule:
        rule = _measure_finished_turns(finished, rule)
    return is_read, rule


def _measure_finished_turns(meter: Meter, rule: Object) -> Object:
    """The rule, with any flag that they need."""
    found = _measured(meter, rule)
    _say("Finished turns", _described(found, meter))
    if found.result is Result.READ and meter.depends_on_the_label:
        _say("Finished turns", _ABOUT_THE_LABEL)
    if found.result is not Result.NOT_READ or meter.is_signed:
        return rule
    if with_a_flag := meter.rule_with_a_flag(rule):
        _say("Finished turns", "read with the template's flag in the rule below")
        return with_a_flag
    _say("Finished turns", "no known flag changes that, so it is likely by design. `turns: current` saves sending them")
    return rule


def _measured(meter: Meter, rule: Object) -> Measurement:
    if (found := meter.measure(rule)).result is Result.REFUSED:
        raise CannotTell(f"the provider refused the request that would have shown it: {found.why}")
    return found


def _described(found: Measurement, meter: Meter) -> str:
    reasoning = "the model's signed reasoning" if meter.is_signed else f"{ADDED_WORDS} more words in each thought"
    return {
        Result.READ: f"read ({reasoning} added {found.tokens} prompt tokens)",
        Result.NOT_READ: f"sent, but not read ({reasoning} added {found.tokens} prompt tokens)",
        Result.NOT_SENT: f"not sent ({printable(found.why, 200)})",
    }[found.result]


def _conclude(steps: list[Answered], needs_the_relay: bool, is_read: bool, found: Object) -> int:
    plan = steps[-1].exchange.plan
    learned = plan.lesson.rule if not plan.lesson.holds_only_once else plan.lesson.settings
    if FIELD.name in found:  # then nothing needs to be taken out any more
        learned = {name: value for name, value in plan.lesson.settings.items() if name != STRIP.name}
    if rule := lesson_as_rule(Lesson(merged(learned, found)), plan.target, kept=0):
        gain = "The model reads more" if found else "No request is refused at first"
        print(f"\n{gain} with this in your rules file:\n\n{rule}")
        return 1
    if not is_read:
        print("\nThe model does not get its reasoning back, and no rule was found that changes that.")
    elif needs_the_relay:
        print("\nThis model needs the relay, and no rule would do better.")
    else:
        print("\nThis model does not need the relay: Open WebUI sends it all that it reads.")
    return 0 if is_read else 1


def _record(chat: Chat, folder: Path) -> None:
    if not chat.captures:
        _say("Recorded", "nothing, as no request got a whole answer")
        return
    name = re.sub(r"[^\w.-]+", "-", f"{chat.provider.address.host}-{chat.model}", flags=re.ASCII)[:100]
    path = folder / f"{name}-{chat.captures[-1].report.loop[:8]}{SUFFIX}"
    with tempfile.TemporaryDirectory() as scratch, closing(Recorder(Path(scratch) / "salt", [])) as recorder:
        recorder.save(path, chat.captures)
    if path.exists():
        _say("Recorded", str(path))
