"""Reads a provider's refusal, and chooses what to try: what its wording teaches, then less and less."""

import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ..bridges import BRIDGE
from ..dialects.chat import FIELD, STRIP
from ..dialects.chat.forms import FORMS
from ..dialects.responses import ASK_ENCRYPTED
from ..exchange import Exchange
from ..matching.scope import digest
from ..model import Json, Object, Response, Thoughts
from ..open_webui.label import gets_the_label
from ..open_webui.thoughts import without_what_the_label_caused
from ..requests.choosing import signature_digests
from ..requests.plan import read_request
from ..requests.restore import Restored, restore
from ..rules.keys import SET, SET_IF_THINKING, TURNS, UNTOUCHED
from ..rules.policy import ErrorPattern, RuleBook
from ..wire.jsontext import dumps
from .lessons import Lesson, merged
from .trials import MAX_RETRIES, REDIRECT_WINDOW, WINDOW, Trial, conversation_keys, request_key

_READ = 2**14  # bytes from each end of an error. One that quotes the request may have its own words last.
_INVALID = (400, 413, 422)
_NOT_THERE = (404, 405, 501)
_ABOUT_THE_ACCOUNT = (401, 402, 403, 407, 429)
_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|[nrt])")
_QUOTED_MEMBER = re.compile(r"""\w+\\*['"]\s*:""")
_WORD = re.compile(r"\w+")
_TOO_LARGE = ErrorPattern(re.compile(""), "too_long", {})

_HALVINGS = 2  # retries that keep some of the finished turns' reasoning, after the context has overflowed
_PASSING = (408, 429, 503, 504, 529)  # a client may wait, and try again
_MOST_BANNED = 2000
_MESSAGE_INDEX = re.compile(r"(?:messages|input)\W{1,3}(\d{1,6})")


@dataclass(frozen=True)
class Complaint:
    text: str
    patterns: list[ErrorPattern]
    is_invalid: bool  # it finds fault with the request itself, so a changed one may pass
    is_about_the_endpoint: bool = False  # there may be none at this path, or none for this key

    def names(self, word: str) -> bool:
        """A member of a quoted message, as in `"reasoning": "..."`, is not named by that."""
        return self.is_invalid and word in _WORD.findall(_QUOTED_MEMBER.sub("", self.text))


def read_complaint(status: int, error: bytes, request: Object, book: RuleBook) -> Complaint:
    ends = error if len(error) <= 2 * _READ else error[:_READ] + b" " + error[-_READ:]
    text = _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else " ", ends.decode(errors="replace"))
    patterns = [pattern for pattern in book.errors if _says(text, pattern.text, request)]
    if any(pattern.means == "account" for pattern in patterns):
        return Complaint(text, [], is_invalid=False)
    patterns += [_TOO_LARGE] if status == 413 else []
    is_invalid = status in _INVALID or (bool(patterns) and status not in _ABOUT_THE_ACCOUNT)
    is_about_the_endpoint = status in _NOT_THERE or any(pattern.means == "no_endpoint" for pattern in patterns)
    return Complaint(text, patterns, is_invalid, is_about_the_endpoint)


def _says(error: str, wording: re.Pattern[str], request: Object) -> bool:
    if not (found := list(wording.finditer(error))):
        return False
    # Without spaces, as a match can start inside a word. A bar marks where a text starts or ends.
    quotable = "".join(f"|{''.join(_words(text))}|" for text in _texts_in(request) if wording.search(text))
    return not quotable or not all(_is_quoted(match, quotable) for match in found)


def _is_quoted(match: re.Match[str], quotable: str) -> bool:
    """Whether the request has these words with the two before or after them, or with as many as its text has."""
    before, after = _words(match.string[: match.start()])[-2:], _words(match.string[match.end() :])[:2]
    own = _words(match[0])
    runs = [[*before, *own]] * (len(before) == 2) + [[*own, *after]] * (len(after) == 2)
    runs += [["|", *start, *own, *end, "|"] for start in ([], before[-1:]) for end in ([], after[:1])]
    return any("".join(run) in quotable for run in runs)


def _words(text: str) -> list[str]:
    return _WORD.findall(text.lower())


def _texts_in(value: Json) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _texts_in(inner)


def next_trial(exchange: Exchange, complaint: Complaint, may_guess: bool, error: Response | None) -> Trial | None:
    """None if nothing is left that would make the request a new one. `error` is None if the client has seen it."""
    last = exchange.trial
    if exchange.retries >= MAX_RETRIES:
        return None
    tried = (last.tried if last else frozenset()) | {digest(dumps(exchange.restored.body))}
    for cause, lesson in _candidates(exchange, complaint, may_guess):
        if digest(dumps(_body_under(lesson, exchange))) in tried:
            continue
        keys = [request_key(*exchange.without_lesson)]
        keys += [] if error else conversation_keys(exchange.plan, exchange.history, exchange.recall.matches)
        now = max(exchange.plan.request.time, time.time())  # the refusal may come long after the request
        expires, first_error = (
            now + (REDIRECT_WINDOW if error else WINDOW),
            error and error_to_show(last, complaint, error),
        )
        return Trial(
            lesson, cause, exchange.retries + 1, exchange.report.loop, tried, first_error, tuple(keys), expires
        )
    return None


def error_to_show(last: Trial | None, complaint: Complaint, error: Response) -> Response:
    """The provider's first, unless this one is not the retry's doing."""
    was_about_the_bridge = last and last.cause == "no_endpoint" and not any(one.learn for one in complaint.patterns)
    is_passing = error.status in _PASSING and not complaint.is_invalid
    return last.first_error if last and last.first_error and not (was_about_the_bridge or is_passing) else error


def _candidates(exchange: Exchange, complaint: Complaint, may_guess: bool) -> Iterator[tuple[str, Lesson]]:
    """Each with what the complaint is taken to mean. The last retries are kept for the client's own request."""
    plan, known, now = exchange.plan, exchange.plan.lesson, exchange.plan.request.time
    has_label = _has_what_the_label_caused(exchange)
    is_last = exchange.retries >= MAX_RETRIES - 1 - has_label or bool(exchange.trial and plan.policy[UNTOUCHED])
    for pattern in () if is_last else complaint.patterns:
        yield pattern.means, _taught(pattern, complaint, exchange)
    if plan.bridge and complaint.is_about_the_endpoint:
        yield "no_endpoint", known.guessing({BRIDGE.name: False}, now)
        yield "no_endpoint", known.as_sent(now)  # the user's own rule has turned the bridge on
    if not (may_guess and complaint.is_invalid) or known.without_label:
        return
    if any(pattern.means == "too_long" for pattern in complaint.patterns):
        yield from [] if is_last else [("too_long", replace(known, given_up=len(exchange.history.replies)))]
    elif not is_last and (has_label or not exchange.is_as_sent):
        without_flags = known.guessing(_without_flags(exchange), now)
        yield "unknown", without_flags
        yield "unknown", without_flags.guessing({TURNS.name: "current"}, now)
    yield "unknown", known.as_sent(now)
    if has_label:
        yield "unknown", known.as_sent(now, without_label=True)


def _has_what_the_label_caused(exchange: Exchange) -> bool:
    plan = exchange.without_lesson[0]
    is_labelled = exchange.history.is_open_webui and gets_the_label(plan.policy)
    return is_labelled and without_what_the_label_caused(plan.as_sent) is not plan.as_sent


def _body_under(lesson: Lesson, exchange: Exchange) -> Object:
    old = exchange.plan
    plan, history = read_request(
        old.request, old.client_dialect, old.document, old.book, lesson, exchange.history.clocks
    )
    if (
        len(history.replies) != len(exchange.history.replies) and not plan.policy[UNTOUCHED]
    ):  # it has gained or lost a message, which is change enough
        return plan.body
    return restore(plan, history, exchange.recall).body


def _with(lesson: Lesson, settings: Object) -> Lesson:
    return replace(lesson, settings=merged(lesson.settings, settings))


def _taught(pattern: ErrorPattern, complaint: Complaint, exchange: Exchange) -> Lesson:
    known, stripped = exchange.plan.lesson, exchange.plan.policy[STRIP]
    # A guess may have left out what is now missed, or stand in the way of what is learned.
    if pattern.means == "missing" or (pattern.learn and UNTOUCHED.name in known.guess):
        known = known.without_guess()
    lesson = _with(known, pattern.learn)
    if pattern.means == "missing" and (wanted := pattern.learn.get(FIELD.name)) in stripped:
        return _with(lesson, {STRIP.name: tuple(form for form in stripped if form != wanted)})
    if pattern.means == "refused" and not pattern.learn:
        return _with(lesson, _without_what_it_names(complaint, exchange))
    if pattern.means == "too_long":
        return replace(lesson, given_up=max(lesson.given_up, _replies_to_give_up(exchange)))
    if pattern.means == "bad_signature":
        suspects = _suspects(complaint.text, exchange.restored, is_first_try=not exchange.retries)
        refused = signature_digests(thought for thoughts in suspects for thought in thoughts.values())
        return replace(lesson, banned=tuple(dict.fromkeys((*lesson.banned, *sorted(refused))))[-_MOST_BANNED:])
    return lesson


def _without_what_it_names(complaint: Complaint, exchange: Exchange) -> Object:
    sent = {form: thought for _, thoughts in exchange.restored.carried for form, thought in thoughts.items()}
    forms = [
        form for form in sent if form in FORMS and any(map(complaint.names, FORMS[form].names_in_errors(sent[form])))
    ]
    if forms:
        return {STRIP.name: (*exchange.plan.policy[STRIP], *sorted(forms))}
    flags = [path for path in _flags(exchange) if any(map(complaint.names, path.split(".")))]
    branches = {path.partition(".")[0] for path in flags}  # half of an object may be refused as well
    flags = [path for path in _flags(exchange) if path.partition(".")[0] in branches]
    return {SET.name: dict.fromkeys(flags)} if flags else {}


def _flags(exchange: Exchange) -> list[str]:
    policy = exchange.plan.policy
    return [path for path, value in {**policy[SET_IF_THINKING], **policy[SET]}.items() if value is not None]


def _without_flags(exchange: Exchange) -> Object:
    settings: Object = {SET.name: dict.fromkeys(flags)} if (flags := _flags(exchange)) else {}
    has_asked = exchange.restored.body.get("include") != exchange.plan.body.get("include")
    return settings | ({ASK_ENCRYPTED.name: "never"} if has_asked else {})


def _replies_to_give_up(exchange: Exchange) -> int:
    """Whole finished turns, from the oldest on. Halving leaves room to grow, so that the cut can stay where it is."""
    ages, verdicts = exchange.history.ages, exchange.restored.verdicts
    sizes = [verdict.size for verdict, age in zip(verdicts, ages, strict=True) if age]
    room = sum(sizes) // 2 if exchange.retries < _HALVINGS else 0
    left = sum(sizes)
    for n, size in enumerate(sizes):
        if left <= room and (n == 0 or ages[n] != ages[n - 1]):
            return n
        left -= size
    return len(sizes)


def _suspects(error: str, sent: Restored, is_first_try: bool) -> list[Thoughts]:
    """At first the signed messages that the error names, or else those that the relay restored. Then all."""
    indexes = {int(index) for index in _MESSAGE_INDEX.findall(error)}
    signed, named, restored = [], [], []
    for (at, thoughts), verdict in zip(sent.carried, sent.verdicts, strict=True):
        if verdict.action == "filled" or not signature_digests(thoughts.values()):
            continue
        signed.append(thoughts)
        if at in indexes or any(id in error for thought in thoughts.values() for id in thought.ids):
            named.append(thoughts)
        if verdict.action == "restored":
            restored.append(thoughts)
    return (named or restored or signed) if is_first_try else signed
