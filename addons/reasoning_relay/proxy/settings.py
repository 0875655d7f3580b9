"""The `reasoning_*` options, and what they set up."""

import asyncio
import ipaddress
import logging
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Optional

from mitmproxy import ctx, exceptions
from mitmproxy.addonmanager import Loader

from .. import paths, store
from ..core.pipeline import Relay
from ..core.rules.reader import LiveRules, RulesError
from ..core.text import parse_age, parse_size, suggestion
from ..fixtures.record import Recorder
from ..startup import stop
from ..store.backend import StoreRefused
from ..store.guarded import Store

log = logging.getLogger(__name__)

# All are text: if mitmproxy itself rejects a value, it runs on without the addon and says nothing.
_OPTIONS: dict[str, tuple[str | list[str] | bool | None, str]] = {
    "reasoning_rules": (None, "A rules file to lay over the shipped rules."),
    "reasoning_store": (
        None,
        "The store: a file's path or a redis:// URL. Default: $REASONING_STORE, or the user's own.",
    ),
    "reasoning_max_age": ("90d", "Evict replies that have not been used for this long."),
    "reasoning_max_size": ("1GB", "Evict the least recently used replies above this size."),
    "reasoning_allow": ([], "Also serve clients at these addresses or networks, such as 192.168.1.0/24."),
    "reasoning_names": ([], "Also accept these host names for the relay in a base URL, such as relay.example.com."),
    "reasoning_drain": ("60s", "After SIGTERM, give running replies this long to finish."),
    "reasoning_record": (None, "Record each conversation as a fixture in this folder."),
    "reasoning_redact": ([], "Hide text that matches these regular expressions in fixtures."),
    "reasoning_web_flows": ("1000", "Keep at most this many flows in mitmweb."),
    "reasoning_web_size": ("256MB", "Keep at most this much traffic in mitmweb."),
    "reasoning_web_secrets": (False, "Show API keys, cookies and e-mail headers in mitmweb."),
    "reasoning_view": (None, "Show this fixture, or folder of fixtures, in mitmweb."),
}
# A slip in one of these could not be undone: it would evict replies, write chats to a wrong place or let strangers in.
_ONLY_AT_THE_START = {
    *("reasoning_store", "reasoning_max_age", "reasoning_max_size"),
    *("reasoning_record", "reasoning_allow", "reasoning_view"),
}


class Settings:
    name: str
    rules: LiveRules
    store: Store
    relay: Relay
    recorder: Recorder

    def __init__(self) -> None:
        self._ready = False
        self._applied: dict[str, object] = {}
        self._watch: asyncio.Task[None] | None = None

    def load(self, loader: Loader) -> None:
        for name, (default, meaning) in _OPTIONS.items():
            kind: Any = Sequence[str] if isinstance(default, list) else Optional[str]  # noqa: UP045
            when = " Set only at the start." if name in _ONLY_AT_THE_START else ""
            loader.add_option(name, bool if default is False else kind, default, meaning + when)
        for name, value in ctx.options.deferred.items():
            if name in _OPTIONS and type(value) in (int, float, str):  # config.yaml's number, or list of one
                ctx.options.deferred[name] = [str(value)] if _OPTIONS[name][0] == [] else str(value)
            if name.startswith("reasoning") and name not in _OPTIONS:
                stop(f"unknown option {name}; {suggestion(name, _OPTIONS)}")
        try:
            ctx.options.process_deferred()
        except (exceptions.OptionsError, TypeError) as error:
            stop(str(error).partition(": [")[0])  # the values may hold a password

    def configure(self, updated: set[str]) -> None:
        # After a reload of the script mitmproxy calls every option updated, so compare the values instead.
        values = {name: getattr(ctx.options, name) for name in _OPTIONS}
        changed = {name for name in values if not self._ready or values[name] != self._applied[name]}
        if not changed:
            return
        if self._ready and (fixed := changed & _ONLY_AT_THE_START):
            raise exceptions.OptionsError(f"{min(fixed)} can be set only at the start, with --set or in config.yaml")
        try:
            self._apply(changed)
        except (RulesError, StoreRefused, exceptions.OptionsError) as error:
            if not self._ready:
                stop(error)
            raise exceptions.OptionsError(str(error)) from None
        self._ready, self._applied = True, values

    def _apply(self, updated: set[str]) -> None:
        """Builds all that is new before it replaces anything."""
        web_limits = _parsed("reasoning_web_flows", _count), _parsed("reasoning_web_size", _size)
        names, drain_time = _parsed("reasoning_names", _names), _parsed("reasoning_drain", parse_age)
        patterns = _parsed("reasoning_redact", _patterns)
        own_rules = Path(ctx.options.reasoning_rules).expanduser() if ctx.options.reasoning_rules else None
        rules = LiveRules(own_rules) if "reasoning_rules" in updated else self.rules
        if not self._ready:
            self._start(patterns)
        self.rules, self.web_limits, self.recorder.patterns = rules, web_limits, patterns
        self.names, self.drain_time = names, drain_time

    def _start(self, patterns: list[re.Pattern[str]]) -> None:
        max_age, max_size = _parsed("reasoning_max_age", _age), _parsed("reasoning_max_size", _size)
        self.allowed, self.record_in = _parsed("reasoning_allow", _networks), _parsed("reasoning_record", _folder)
        location = ctx.options.reasoning_store or paths.default_store()
        self.store = Store(lambda: store.connect(location), max_age, max_size)
        self.relay = Relay(self.store)
        self.recorder = Recorder(Path(ctx.options.confdir).expanduser() / "reasoning-relay-salt", patterns)

    def running(self) -> None:
        if self._watch:  # the script was reloaded
            return
        self._watch = asyncio.create_task(self._watch_rules())
        recording = f"; recording chats in {self.record_in}" if self.record_in else ""
        log.info("reasoning-relay is running; the store is %s%s", self.store.where, recording)

    async def _watch_rules(self) -> None:
        """So that a bad edit is reported while its author is still looking."""
        while True:
            await asyncio.sleep(1)
            self.rules.current()

    def done(self) -> None:
        """mitmproxy also calls this when it reloads the script, and then registers this addon again at once."""
        if ctx.master.should_exit.is_set():
            self._close()
        else:
            asyncio.get_running_loop().call_soon(self._close_unless_reloaded)

    def _close_unless_reloaded(self) -> None:
        if not ctx.master.addons.get(self.name):
            self._close()

    def _close(self) -> None:
        if self._watch:
            self._watch.cancel()
        if self._ready:
            self.store.close()
            self.recorder.close()
        self._ready, self._watch = False, None


def _parsed[T](name: str, parse: Callable[[Any], T]) -> T:
    try:
        return parse(getattr(ctx.options, name) or _OPTIONS[name][0])
    except (ValueError, OSError, re.error) as error:
        raise exceptions.OptionsError(f"{name}: {error}") from None


def _age(text: str) -> float:
    if not (age := parse_age(text)):
        raise ValueError("0 would evict everything at once; for no limit, give a long time such as 36500d")
    return age


def _size(text: str) -> int:
    if (size := parse_size(text)) < 100_000:
        raise ValueError(f"{text!r} is less than 100kB; give a unit, as in 500MB")
    return size


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise ValueError(f"expected a whole number above 0, not {text!r}")
    return int(text)


def _networks(texts: list[str]) -> list[ipaddress.IPv4Network | ipaddress.IPv6Network]:
    return [ipaddress.ip_network(word, strict=False) for word in _words(texts)]


def _names(texts: list[str]) -> set[str]:
    for word in _words(texts):
        if not re.fullmatch(r"[\w.-]+", word):
            raise ValueError(f"expected a host name with no scheme or port, not {word!r}")
    return {word.lower().rstrip(".") for word in _words(texts)}


def _words(texts: list[str]) -> list[str]:
    return [word for text in texts for word in text.replace(",", " ").split()]


def _patterns(texts: list[str]) -> list[re.Pattern[str]]:
    return [re.compile(text) for text in texts]


def _folder(text: str | None) -> Path | None:
    if not text:
        return None
    folder = Path(text).expanduser().resolve()
    if folder.is_file():
        raise ValueError(f"{folder} is a file, not a folder")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder
