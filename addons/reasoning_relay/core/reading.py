"""A chat request, read and ready to be matched and written."""

from dataclasses import dataclass, replace

from . import bridge, limits
from .dialects import DIALECTS, Dialect, dialect_for
from .healing import Lesson, Lessons
from .jsontext import Document, dumps, encode
from .matching.history import History, source_of
from .matching.scope import Scope, digest
from .recent import Recent, Step
from .response.inflate import inflate_whole
from .rules.policy import Policy, RuleBook, Target
from .values import Message, Object, Request


@dataclass
class Reading:
    request: Request
    document: Document
    target: Target
    lesson_key: str
    lesson: Lesson
    policy: Policy
    dialect: Dialect  # of `body`, which for a bridged request is not the client's
    body: Object
    history: History
    translation: bridge.Translation | None

    @property
    def streamed(self) -> bool:
        return bool(self.body.get("stream", self.dialect.json_lines))

    def forward(self, body: Object) -> Request:
        """The request to send. With nothing changed, it has the client's own bytes."""
        request = self.request
        headers = request.headers | {"accept-encoding": "identity"}  # a compressor may hold tokens back
        if body is self.document.value:
            return replace(request, headers=headers)
        headers.pop("content-encoding", None)
        if self.translation:
            return bridge.readdress(replace(request, headers=headers, body=encode(dumps(body))))
        return replace(request, headers=headers, body=self.document.render(body))


def read_request(request: Request, book: RuleBook, lessons: Lessons, recent: Recent | None = None) -> Reading | None:
    """None if this is no chat request. Raises Unreadable, or bridge.Untranslatable."""
    if not (dialect := dialect_for(request.path)):
        return None
    if _is_signed(request):
        raise limits.Unreadable("it is signed with AWS SigV4, which covers its headers and body")
    if len(request.body) > limits.BODY:
        raise limits.too_large("the request", limits.BODY)
    scope, data = Scope.of(request), inflate_whole(request.headers.get("content-encoding", ""), request.body)
    last = recent.find(scope.secret, data) if recent else None
    document = Document(data, last.head if last else None)
    body = document.value
    if dialect.items(body) is None:
        return None
    target = Target(request.host, request.port, request.path, dialect.model(body, request.path))
    lesson_key = digest(scope.account, target.path, target.model)
    lesson = lessons.recall(lesson_key, request.time)
    policy = book.policy(target, lesson.settings)
    translation = None
    if dialect.name == "chat" and bridge.applies(body, policy):
        translation = bridge.translate_request(body, policy)
        dialect, body = DIALECTS["messages"], translation.body
    source = source_of(scope, target.path, target.model)
    if last and not translation and (messages := _read_on(last, dialect, body, policy, source)):
        history = History(messages, scope, source, policy.pairs, last.history)
    else:
        history = History(dialect.read(body, policy), scope, source, policy.pairs)
    if recent and recent.wants(data) and not translation and (head := document.head(dialect.history_key)):
        recent.replace(last, Step(head, policy, history))
    return Reading(request, document, target, lesson_key, lesson, policy, dialect, body, history, translation)


def _is_signed(request: Request) -> bool:
    """The signature is in a header, or in the query of a presigned URL."""
    return request.headers.get("authorization", "").startswith("AWS4-") or "x-amz-signature=" in request.target.lower()


def _read_on(last: Step, dialect: Dialect, body: Object, policy: Policy, source: str) -> list[Message] | None:
    """The last step's messages and the new ones, if reading them all would give the same."""
    items, known, earlier = body[dialect.history_key], len(last.head.elements), last.history.messages
    if policy != last.policy or source != last.history.source or earlier[-1].role == "assistant":
        return None  # a reply can span several items, so the last one may go on
    if not isinstance(items, list) or len(items) < known or items[known - 1] is not last.head.elements[-1]:
        return None
    new = dialect.read(body | {dialect.history_key: items[known:]}, policy)
    preamble = [message for message in new if not message.end]
    if preamble != [message for message in earlier if not message.end]:
        return None
    return [*earlier, *(replace(m, start=m.start + known, end=m.end + known) for m in new[len(preamble) :])]
