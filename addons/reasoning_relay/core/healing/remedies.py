"""Reads a refusal, and chooses what to try: what its wording teaches, then less and less of what the relay caused."""

import re
from collections.abc import Iterator, Set
from dataclasses import dataclass, replace
from functools import reduce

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
from ..requests.mend import OFF, effort_in
from ..requests.plan import read_request
from ..requests.restore import Restored, restore
from ..rules.policy import EFFORTS, LEVELS, SET, SET_IF_THINKING, TURNS, UNTOUCHED, ErrorPattern, RuleBook
from ..wire.jsontext import all_within, dumps, mapping
from .lessons import MAX_RETRIES, ONCE, Lesson, Trial, merged

_READ = 2**14  # bytes from each end of an error. One that quotes the request may have its own words last.
_BUSY_OR_SPENT = (402, 408, 429, 503, 504, 529)
_UNAUTHORISED = (401, 407)
_NOT_THERE = (404, 405, 501)
_NOT_ABOUT_THE_REQUEST = ("account", "unrelated")
# For an error inside a 200, by the words in its type or code. These are OpenAI's, Azure's, Anthropic's and Google's.
_STATUSES = dict.fromkeys(("rate_limit", "too_many", "quota", "exhausted"), 429)
_STATUSES |= dict.fromkeys(("overloaded", "slow_down", "capacity", "unavailable"), 503)
_STATUSES |= {
    "timeout": 504,
    "billing": 402,
    "authentication": 401,
    "permission": 403,
    "not_found": 404,
    "too_large": 413,
}
_STATUSES |= dict.fromkeys(("invalid", "context_length", "unsupported", "policy", "badrequest"), 400)
_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|[nrt])")
_QUOTED_MEMBER = re.compile(r"""\w+\\*['"]\s*:""")
_WORD = re.compile(r"\w+")
_TOO_LARGE = ErrorPattern(re.compile(""), "too_large", {})


_OVERFLOWS = ("too_long", "too_large")
_HALVINGS = 2  # retries that keep some of the finished turns' reasoning, after the context has overflowed
_NEGLIGIBLE = 0.01  # of a request. So little reasoning is not why it is too large.
_USUAL_LEVELS = ("low", "medium", "high")
_MOST_BANNED = 2000
_MESSAGE_INDEX = re.compile(r"(?:messages|input)\W{1,3}(\d{1,6})")

type _Remedies = Iterator[tuple[str, Lesson]]  # each with what the complaint is taken to mean


@dataclass(frozen=True)
class Complaint:
    status: int
    text: str
    patterns: list[ErrorPattern]  # those that it matches, and that may teach something
    may_be_our_doing: bool  # it is no rate limit, overload, spent budget or moderation block

    def means(self, *meanings: str) -> bool:
        return any(pattern.means in meanings for pattern in self.patterns)

    def names(self, word: str) -> bool:
        """A member of a quoted message, as in `"reasoning": "..."`, is not named by that."""
        return word in _WORD.findall(_QUOTED_MEMBER.sub("", self.text))

    @property
    def is_about_the_endpoint(self) -> bool:
        """There may be none at this path, or none for this key."""
        return self.status in _NOT_THERE or self.means("no_endpoint")


def read_complaint(status: int, error: bytes, request: Object, book: RuleBook) -> Complaint:
    ends = error if len(error) <= 2 * _READ else error[:_READ] + b" " + error[-_READ:]
    text = _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else " ", ends.decode(errors="replace"))
    patterns = [pattern for pattern in book.errors if _says(text, pattern.text, request)]
    has_other_wording = any(pattern.means in _NOT_ABOUT_THE_REQUEST for pattern in patterns)
    if has_other_wording or status in _BUSY_OR_SPENT:
        # A limit on tokens can be too low for this one request. And some gateways give a bad signature as a 429.
        still_count = ("too_large",) if has_other_wording else ("too_large", "bad_signature")
        patterns = [pattern for pattern in patterns if pattern.means in still_count]
        return Complaint(status, text, patterns, may_be_our_doing=bool(patterns))
    if status in _UNAUTHORISED:  # then only an unmistakable wording counts
        patterns = [pattern for pattern in patterns if pattern.learn or pattern.means != "refused"]
        return Complaint(status, text, patterns, may_be_our_doing=bool(patterns))
    return Complaint(status, text, patterns + [_TOO_LARGE] * (status == 413), may_be_our_doing=True)


def status_of(error: Json) -> int:
    """The one that an error inside a 200 would have had."""
    names = [str(mapping(error).get(member)).lower() for member in ("code", "status", "type")]
    for name in names:
        if re.fullmatch(r"[45]\d\d", name):
            return int(name)
    return next((status for name in names for word, status in _STATUSES.items() if word in name), 500)


def _says(error: str, wording: re.Pattern[str], request: Object) -> bool:
    if not (found := list(wording.finditer(error))):
        return False
    # Without spaces, as a match can start inside a word. A bar marks where a text starts or ends.
    texts = [text for text in all_within(request) if isinstance(text, str) and wording.search(text)]
    quotable = "".join(f"|{''.join(_words(text))}|" for text in texts)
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


def next_remedy(
    exchange: Exchange, complaint: Complaint, tried: Set[str], user_sees_it: bool
) -> tuple[str, Lesson] | None:
    """What the complaint means, and a lesson. None if no lesson is left that leads to a body not yet `tried`."""
    if exchange.retries >= MAX_RETRIES or not complaint.may_be_our_doing:
        return None
    for cause, lesson in _remedies(exchange, complaint, user_sees_it):
        if digest(dumps(_body_under(lesson, exchange))) not in tried:
            return cause, lesson
    return None


def error_to_show(last: Trial | None, complaint: Complaint, error: Response) -> Response:
    """The newest, unless a guess has caused it, or an earlier one has named the fault in the client's own request."""
    if not (last and last.error):
        return error
    asks_for_a_change = complaint.means("missing") or any(pattern.learn for pattern in complaint.patterns)
    is_a_guesss_doing = bool(last.lesson.guess) and asks_for_a_change
    return last.error if is_a_guesss_doing or (last.cause == "invalid" and error.status == 400) else error


def _remedies(exchange: Exchange, complaint: Complaint, user_sees_it: bool) -> _Remedies:
    """Someone who has seen an error should not see a second, so then there are no small steps."""
    plan, known, now = exchange.plan, exchange.plan.lesson, exchange.plan.request.time
    has_label = _has_what_the_label_caused(exchange)
    last_resorts = 2 if has_label else 1  # retries that are kept for the client's own request
    may_teach = exchange.retries < MAX_RETRIES - last_resorts
    if complaint.means(*_OVERFLOWS):
        yield from _after_an_overflow(exchange, complaint, in_steps=may_teach and not user_sees_it)
        return
    for pattern in complaint.patterns if may_teach else ():
        yield from ((pattern.means, lesson) for lesson in _taught(pattern, complaint, exchange))
    if plan.bridge and complaint.is_about_the_endpoint:
        yield "no_endpoint", known.guessing({BRIDGE.name: False}, now)
    if plan.lesson.without_label or (exchange.is_as_sent and not has_label):
        return
    cause = "invalid" if complaint.means("invalid") else "unknown"
    is_a_refusal = complaint.status in (400, 422) and cause == "unknown"
    if is_a_refusal and may_teach and not user_sees_it and not plan.policy[UNTOUCHED]:
        without_flags = known.guessing(_without_flags(exchange), now)
        yield cause, without_flags
        yield cause, without_flags.guessing({TURNS.name: "current"}, now)
    guessed_at = ONCE if complaint.status >= 500 else now  # a server may fail by chance
    if not (user_sees_it and has_label):
        yield cause, known.as_sent(guessed_at)
    if has_label:
        yield cause, known.as_sent(guessed_at, without_label=True)


def _after_an_overflow(exchange: Exchange, complaint: Complaint, in_steps: bool) -> _Remedies:
    plan, history = exchange.plan, exchange.history
    known = reduce(_with, [pattern.learn for pattern in complaint.patterns if pattern.means in _OVERFLOWS], plan.lesson)
    known = replace(known, chat_size=history.size)
    added = sum(verdict.size for verdict in exchange.restored.verdicts)
    is_about_bytes = complaint.status == 413 and not complaint.means("too_long")
    size = len(exchange.forwarded.body) if is_about_bytes else history.size
    if known.given_up or added > _NEGLIGIBLE * size:
        if in_steps:
            yield "too_long", replace(known, given_up=max(known.given_up, _replies_to_give_up(exchange)))
        if exchange.retries < MAX_RETRIES - 1:
            yield "too_long", replace(known, given_up=len(history.replies))
    yield "too_long", known.as_sent(plan.request.time, without_label=_has_what_the_label_caused(exchange))


def _has_what_the_label_caused(exchange: Exchange) -> bool:
    plan = exchange.without_lesson[0]
    is_labelled = exchange.history.is_open_webui and gets_the_label(plan.policy)
    return is_labelled and without_what_the_label_caused(plan.as_sent) is not plan.as_sent


def _body_under(lesson: Lesson, exchange: Exchange) -> Object:
    old, clocks = exchange.plan, exchange.history.clocks
    plan, history = read_request(
        old.request, old.client_dialect, old.document, old.book, lesson, clocks, old.target.fingerprint
    )
    has_other_messages = len(history.replies) != len(exchange.history.replies)
    if has_other_messages:  # which is change enough
        return plan.body
    return restore(plan, history, exchange.recall).body


def _with(lesson: Lesson, settings: Object) -> Lesson:
    return replace(lesson, settings=merged(lesson.settings, settings))


def _suggested(lesson: Lesson, settings: Object, complaint: Complaint) -> Lesson:
    """A server's own failure may name a part of the request by chance."""
    return lesson.guessing(settings, ONCE) if settings and complaint.status >= 500 else _with(lesson, settings)


def _taught(pattern: ErrorPattern, complaint: Complaint, exchange: Exchange) -> Iterator[Lesson]:
    known, stripped = exchange.plan.lesson, exchange.plan.policy[STRIP]
    # A guess may have left out what is now missed, or stand in the way of what is learned.
    if pattern.means == "missing" or (pattern.learn and UNTOUCHED.name in known.guess):
        known = known.without_guess()
    lesson = _with(known, pattern.learn)
    if pattern.means == "missing" and (wanted := pattern.learn.get(FIELD.name)) in stripped:
        yield _with(lesson, {STRIP.name: tuple(form for form in stripped if form != wanted)})
    elif pattern.means == "refused" and not pattern.learn:
        yield _suggested(lesson, _without_what_it_names(complaint, exchange), complaint)
    elif pattern.means == "level" and not pattern.learn:
        yield from (
            _suggested(lesson, {EFFORTS.name: levels}, complaint) for levels in _levels_to_try(complaint, exchange)
        )
    elif pattern.means == "bad_signature":
        suspects = _suspects(complaint.text, exchange.restored, is_first_try=not exchange.retries)
        refused = signature_digests(thought for thoughts in suspects for thought in thoughts.values())
        yield replace(lesson, banned=tuple(dict.fromkeys((*lesson.banned, *sorted(refused))))[-_MOST_BANNED:])
    else:
        yield lesson


def _levels_to_try(complaint: Complaint, exchange: Exchange) -> Iterator[tuple[str, ...]]:
    """Those that the error lists, or else the usual ones; and then none at all."""
    if not (refused := effort_in(exchange.restored.body)):
        return
    words = re.findall(r"\w+", complaint.text, re.ASCII)
    listed = tuple(level for level in LEVELS if level in words and level != refused)
    if listed and listed != (OFF,):  # whoever asks for thinking is better served by the model's default
        yield listed
    elif refused not in _USUAL_LEVELS:
        yield _USUAL_LEVELS
    yield ()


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
