"""Reads a request, and settles what applies to it."""

from dataclasses import dataclass, replace

from . import limits
from .bridges import Bridge, bridge_for
from .dialects import Dialect, dialect_for
from .healing.lessons import Lesson, Lessons
from .limits import Unreadable
from .matching.scope import Scope, digest
from .model import Object, Request
from .rules.keys import ACCOUNT_AFTER
from .rules.policy import Policy, RuleBook, Target
from .tickets import take_tickets
from .wire.inflate import inflate_whole
from .wire.jsontext import Document


@dataclass(frozen=True)
class Plan:
    request: Request  # as the client sent it
    document: Document  # its body
    client_dialect: Dialect
    provider_dialect: Dialect  # another one only if there is a bridge
    bridge: Bridge | None
    body: Object  # in the provider's dialect, before any reasoning is put back
    tickets: list[list[str]]  # what each of its replies came with. `body` no longer has them.
    notes: list[str]  # what the bridge had to change
    scope: Scope
    target: Target
    book: RuleBook
    lesson_key: str
    lesson: Lesson
    policy: Policy

    def with_lesson(self, lesson: Lesson) -> "Plan":
        policy = self.book.policy(self.target, lesson.settings)
        return replace(self, lesson=lesson, policy=self.bridge.adapt(policy) if self.bridge else policy)


def parse(request: Request) -> tuple[Dialect, Document] | None:
    """None if this is no chat request. Raises Unreadable for one that must pass untouched."""
    if not (dialect := dialect_for(request.path)):
        return None
    if request.headers.get("authorization", "").startswith("AWS4-") or "x-amz-signature=" in request.target.lower():
        raise Unreadable("it is signed with AWS SigV4, which covers its headers and body")
    if len(request.body) > limits.BODY:
        raise limits.too_large("the request", limits.BODY)
    document = document_of(request)
    return None if dialect.items(document.value) is None else (dialect, document)


def document_of(request: Request) -> Document:
    return Document(inflate_whole(request.headers.get("content-encoding", ""), request.body))


def make_plan(request: Request, dialect: Dialect, document: Document, book: RuleBook, lessons: Lessons) -> Plan:
    """Raises Untranslatable if the request needs a bridge that cannot carry it."""
    body, tickets = take_tickets(dialect, document.value)
    target = Target(request.host, request.port, request.path, dialect.model(body, request.path))
    marker = book.policy(target)[ACCOUNT_AFTER]
    scope = Scope.of(request, project=request.path.partition(marker)[2].partition("/")[0] if marker else "")
    lesson_key = digest(scope.account, target.path, target.model)
    lesson = lessons.recall(lesson_key, request.time)
    policy = book.policy(target, lesson.settings)
    plan = Plan(
        request, document, dialect, dialect, None, body, tickets, [], scope, target, book, lesson_key, lesson, policy
    )
    if not (bridge := bridge_for(dialect, body, policy)):
        return plan
    body, notes = bridge.translate_request(body, policy)
    policy = bridge.adapt(policy)
    return replace(plan, bridge=bridge, provider_dialect=bridge.provider_dialect, body=body, notes=notes, policy=policy)
