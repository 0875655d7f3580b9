"""The rule book as it stands on disk."""

import logging
from pathlib import Path

from ...paths import SHIPPED_RULES
from .policy import RuleBook, RuleFile
from .reader import RulesError, read_rules

log = logging.getLogger(__name__)


def load_rules(user: Path | None = None) -> RuleBook:
    return RuleBook(read_rules(SHIPPED_RULES), read_rules(user) if user else RuleFile())


class LiveRules:
    """Follows edits, and keeps the last good rules through a bad one."""

    def __init__(self, user: Path | None) -> None:
        self._user = user
        self._seen = self._stamps()
        self._book = load_rules(user)
        self.fault = ""  # what is wrong with the files as they now stand

    def current(self) -> RuleBook:
        if (stamps := self._stamps()) != self._seen:
            self._seen = stamps
            try:
                self._book, self.fault = load_rules(self._user), ""
                log.info("rules reloaded")
            except RulesError as error:
                self.fault = str(error)
                log.warning("%s; keeping the last good rules", error)
        return self._book

    def _stamps(self) -> list[tuple[int, int, int] | None]:
        return [_stamp(path) for path in (SHIPPED_RULES, self._user) if path]


def _stamp(path: Path) -> tuple[int, int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ctime_ns, status.st_size, status.st_ino
