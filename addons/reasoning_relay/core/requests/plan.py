"""Reads a request, and settles what applies to it."""

from dataclasses import dataclass, replace

from ..bridges import Bridge, Untranslatable, bridge_for
from ..dialects import DIALECTS, Dialect, dialect_for
from ..healing.lessons import Lesson
from ..matching.clock import Clocks
from ..matching.history import History
from ..matching.scope import Scope
from ..model import Object, Request
from ..open_webui.headers import may_be_open_webui
from ..open_webui.label import reads_the_labels_field
from ..open_webui.thoughts import (
    CONTINUE_FLAGS,
    Brought,
    brought_in,
    without_lone_thoughts,
    without_tickets,
    without_what_the_label_caused,
)
from ..rules.policy import ACCOUNT_AFTER, LEAVE_OUT, UNTOUCHED, Policy, RuleBook, Target
from ..text import printable
from ..wire import limits
from ..wire.inflate import inflate_whole
from ..wire.jsontext import Document
from ..wire.limits import Unreadable
from .mend import mend, with_settings_fitted


@dataclass(frozen=True)
class Plan:
    request: Request  # as the client sent it
    document: Document  # its body
    as_sent: Object  # that body, less its tickets
    client_dialect: Dialect
    provider_dialect: Dialect  # another one only if there is a bridge
    bridge: Bridge | None
    body: Object  # in the provider's dialect, before any reasoning is put back
    brought: list[Brought]  # what each of its replies came with
    notes: list[str]  # what the bridge or a mend has changed
    scope: Scope
    target: Target
    book: RuleBook
    lesson: Lesson
    policy: Policy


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


def read_request(
    request: Request,
    dialect: Dialect,
    document: Document,
    book: RuleBook,
    lesson: Lesson,
    clocks: Clocks,
    fingerprint: str = "",
) -> tuple[Plan, History]:
    body = without_tickets(document.value, dialect.history_key)
    brought = brought_in(dialect.items(document.value) or [])
    target = Target(request.host, request.port, request.path, dialect.model(body, request.path), fingerprint)
    policy = book.policy(target, lesson.rule)
    marker = policy[ACCOUNT_AFTER]
    scope = Scope.of(request, project=request.path.partition(marker)[2].partition("/")[0] if marker else "")
    plan = Plan(request, document, body, dialect, dialect, None, body, brought, [], scope, target, book, lesson, policy)
    if dialect is DIALECTS["chat"] and may_be_open_webui(request.headers):
        body = _without_what_the_label_harms(plan)
    body, notes = with_settings_fitted(dialect, body, policy)
    plan = _bridged(plan if body is plan.body else replace(plan, body=body, notes=notes))
    history = _history_of(plan, clocks)
    body, notes = mend(plan.provider_dialect, plan.body, history.messages, plan.policy)
    if not notes:
        return plan, history
    plan = replace(plan, body=body, notes=[*plan.notes, *notes])
    return plan, _history_of(plan, clocks)


def _without_what_the_label_harms(plan: Plan) -> Object:
    """Open WebUI's body, less what it sends only because of the label or the Provider setting, and must not go on."""
    body, policy = plan.body, plan.policy
    if not policy[UNTOUCHED]:
        return without_lone_thoughts(body, may_continue=not policy[LEAVE_OUT].get(CONTINUE_FLAGS[0]))
    # With the relay switched off, that setting is of use only before a host that reads the label's field.
    is_of_use = not plan.lesson.without_label and reads_the_labels_field(plan.book.shipped_policy(plan.target))
    return body if is_of_use else without_what_the_label_caused(body)


def _bridged(plan: Plan) -> Plan:
    if not (bridge := bridge_for(plan.client_dialect, plan.body, plan.policy)):
        return plan
    try:
        body, notes = bridge.translate_request(plan.body | {"model": plan.target.model}, plan.policy)
    except Untranslatable as error:  # the provider's own endpoint may take it
        return replace(plan, notes=[*plan.notes, f"not bridged, as `{printable(error.param, 40)}` {error.cause}"])
    policy, notes = bridge.adapt(plan.policy), [*plan.notes, *notes]
    return replace(plan, bridge=bridge, provider_dialect=bridge.provider_dialect, body=body, notes=notes, policy=policy)


def _history_of(plan: Plan, clocks: Clocks) -> History:
    messages, tools = plan.provider_dialect.read(plan.body, plan.policy), plan.provider_dialect.tools(plan.body)
    return History(plan.request, messages, tools, plan.brought, plan.scope, plan.target, plan.policy, clocks)
