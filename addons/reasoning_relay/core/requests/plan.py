"""Reads a request, and settles what applies to it."""

from dataclasses import dataclass, replace

from ..bridges import BRIDGE, Bridge, Untranslatable, bridge_for
from ..dialects import DIALECTS, Dialect, dialect_for
from ..lessons import Lesson
from ..matching.clock import Clocks
from ..matching.history import History
from ..matching.scope import Scope
from ..model import Message, Object, Request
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
from ..rules.keys import ACCOUNT_AFTER, LEAVE_OUT, REPAIR_HISTORY, UNTOUCHED
from ..rules.policy import Policy, RuleBook, Target
from ..text import printable
from ..wire import limits
from ..wire.inflate import inflate_whole
from ..wire.jsontext import Document
from ..wire.limits import Unreadable
from .repair import with_valid_calls, with_whole_steps
from .settings import with_settings_fitted, without_thinking_if_it_clashes

PROBE_AGENT = "reasoning-relay-probe"


@dataclass(frozen=True)
class Plan:
    request: Request  # as the client sent it
    document: Document  # its body
    as_sent: Object  # that body, less its tickets
    client_dialect: Dialect
    provider_dialect: Dialect  # another one only if there is a bridge
    bridge: Bridge | None
    body: Object  # in the provider's dialect, before any reasoning is put back
    messages: list[Message]  # those of that body
    brought: list[Brought]  # what each of its replies came with
    notes: list[str]  # what the bridge has changed
    mends: list[str]  # what else has been changed, as the host would refuse it
    scope: Scope
    target: Target
    book: RuleBook
    lesson: Lesson
    policy: Policy

    @property
    def is_switched_off(self) -> bool:
        """Whether a rule has `untouched`, and not only a lesson."""
        return self.book.policy(self.target)[UNTOUCHED]


def parse(request: Request) -> tuple[Dialect, Document] | None:
    """Parses a request's body. None if this is no chat request. Raises Unreadable for one that must pass untouched."""
    if not (dialect := dialect_for(request.path)):
        return None
    if request.headers.get("user-agent") == PROBE_AGENT:  # a relay that is its proxy must not change what it measures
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
    request: Request, dialect: Dialect, document: Document, book: RuleBook, clocks: Clocks
) -> tuple[Plan, History]:
    """The request under the rules alone. Its replies are found and filed by this history, whatever is learned later."""
    body = without_tickets(document.value, dialect.history_key)
    brought = brought_in(dialect.items(document.value) or [])
    target = Target(request.host, request.port, request.path, dialect.model(body, request.path))
    policy = book.policy(target)
    marker = policy[ACCOUNT_AFTER]
    scope = Scope.of(request, project=request.path.partition(marker)[2].partition("/")[0] if marker else "")
    if policy[REPAIR_HISTORY]:  # a repaired call would not be found
        policy = policy.with_value(REPAIR_HISTORY, {})
    plan = _prepared(
        Plan(
            request,
            document,
            body,
            dialect,
            dialect,
            None,
            body,
            [],
            brought,
            [],
            [],
            scope,
            target,
            book,
            Lesson(),
            policy,
        )
    )
    tools = plan.provider_dialect.tools(plan.body)
    return plan, History(request, plan.messages, tools, brought, scope, target, plan.policy, clocks)


def plan_under(plan: Plan, lesson: Lesson, fingerprint: str) -> Plan:
    """The plan with what the conversation has taught. Its messages are read again only if that changes them."""
    target = replace(plan.target, fingerprint=fingerprint) if fingerprint else plan.target
    policy = plan.book.policy(target, lesson.rule)
    if not (lesson.rule or plan.lesson.rule or fingerprint or policy[REPAIR_HISTORY]):
        return replace(plan, lesson=lesson) if lesson or plan.lesson else plan
    if lesson.keeps_bridge:
        policy = policy.with_value(BRIDGE, plan.book.policy(target, lesson.settings)[BRIDGE])
    return _prepared(replace(plan, target=target, lesson=lesson, policy=policy), before=plan)


def _prepared(plan: Plan, before: Plan | None = None) -> Plan:
    """Makes the provider's body from the client's, under the plan's policy."""
    dialect, policy = plan.client_dialect, plan.policy
    body, fitted = with_settings_fitted(dialect, _without_what_the_label_harms(plan), policy)
    body, repaired = with_valid_calls(dialect, body, policy)
    plan = _bridged(replace(plan, provider_dialect=dialect, bridge=None, body=body, notes=[]))

    dialect, policy = plan.provider_dialect, plan.policy
    messages = before.messages if before and _reads_alike(plan, before) else dialect.read(plan.body, policy)
    body, completed = with_whole_steps(dialect, plan.body, messages, policy)
    messages = dialect.read(body, policy) if completed else messages
    body, switched_off = without_thinking_if_it_clashes(dialect, body, policy)
    return replace(plan, body=body, messages=messages, mends=[*fitted, *repaired, *completed, *switched_off])


def _reads_alike(plan: Plan, other: Plan) -> bool:
    dialect = plan.provider_dialect
    prompt = dialect.history_key, *dialect.preamble_keys
    has_the_same_prompt = dialect is other.provider_dialect and all(
        plan.body.get(key) == other.body.get(key) for key in prompt
    )
    return has_the_same_prompt and dialect.reads_alike(plan.body, plan.policy, other.policy)


def without_the_label(plan: Plan) -> Object:
    """The body as the client would have sent it without the label or the Provider setting."""
    return without_what_the_label_caused(plan.as_sent) if _may_have_the_label(plan) else plan.as_sent


def _may_have_the_label(plan: Plan) -> bool:
    return plan.client_dialect is DIALECTS["chat"] and may_be_open_webui(plan.request.headers)


def _without_what_the_label_harms(plan: Plan) -> Object:
    """The client's body, less what Open WebUI sends only because of the label or the Provider, and must not go on."""
    policy = plan.policy
    if not _may_have_the_label(plan):
        return plan.as_sent
    if not policy[UNTOUCHED]:
        return without_lone_thoughts(plan.as_sent, may_continue=not policy[LEAVE_OUT].get(CONTINUE_FLAGS[0]))
    # If a user has switched the relay off, the Provider is of use only before a host that reads the label's field.
    is_of_use = not plan.lesson.is_the_last_resort and reads_the_labels_field(plan.book.shipped_policy(plan.target))
    return plan.as_sent if is_of_use else without_the_label(plan)


def _bridged(plan: Plan) -> Plan:
    if not (bridge := bridge_for(plan.client_dialect, plan.body, plan.policy)):
        return plan
    try:
        body, notes = bridge.translate_request(plan.body | {"model": plan.target.model}, plan.policy)
    except Untranslatable as error:  # the provider's own endpoint may take it
        return replace(plan, notes=[f"not bridged, as `{printable(error.param, 40)}` {error.cause}"])
    policy = bridge.adapt(plan.policy)
    return replace(plan, bridge=bridge, provider_dialect=bridge.provider_dialect, body=body, notes=notes, policy=policy)
