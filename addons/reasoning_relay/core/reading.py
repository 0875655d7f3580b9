"""A chat request, read and ready to be matched and written."""

from dataclasses import dataclass, replace

from . import bridge, limits
from .dialects import DIALECTS, Dialect, dialect_for
from .healing import Lesson, Lessons
from .jsontext import Document, dumps, encode
from .matching.history import History, source_of
from .matching.scope import Scope, digest
from .response.inflate import inflate_whole
from .rules.policy import Policy, RuleBook, Target
from .values import Object, Request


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


def read_request(request: Request, book: RuleBook, lessons: Lessons) -> Reading | None:
    """None if this is no chat request. Raises Unreadable, or bridge.Untranslatable."""
    if not (dialect := dialect_for(request.path)):
        return None
    if len(request.body) > limits.BODY:
        raise limits.too_large("the request", limits.BODY)
    document = Document(inflate_whole(request.headers.get("content-encoding", ""), request.body))
    body = document.value
    if dialect.items(body) is None:
        return None
    scope = Scope.of(request)
    target = Target(request.host, request.port, request.path, dialect.model(body, request.path))
    lesson_key = digest(scope.account, target.path, target.model)
    lesson = lessons.recall(lesson_key, request.time)
    policy = book.policy(target, lesson.settings)
    translation = None
    if dialect.name == "chat" and bridge.applies(body, policy):
        translation = bridge.translate_request(body, policy)
        dialect, body = DIALECTS["messages"], translation.body
    history = History(dialect.read(body, policy), scope, source_of(scope, target.path, target.model), policy.pairs)
    return Reading(request, document, target, lesson_key, lesson, policy, dialect, body, history, translation)
