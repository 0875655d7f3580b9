"""The relay's own endpoints: health, metrics, and what `reasoning-relay doctor` is told.

They are on the proxy's port, and so behind its access control.
"""

import json
from dataclasses import asdict

from mitmproxy import connection, http

from ..web.flow_list import OWN_PATHS
from .diagnosis import diagnose, examine_url
from .journal import Journal
from .metrics import Metrics
from .names import Resolver
from .settings import Settings

HEALTH, METRICS, DOCTOR = (OWN_PATHS + name for name in ("health", "metrics", "doctor"))


class Status:
    def __init__(self, settings: Settings, metrics: Metrics, journal: Journal, resolver: Resolver) -> None:
        self._settings, self._metrics, self._journal, self._resolver = settings, metrics, journal, resolver

    async def health(self) -> http.Response:
        well = await self._settings.store.answers()
        return _json(200 if well else 503, {"addon": "reasoning-relay", "store": "ok" if well else "unavailable"})

    def metrics(self) -> http.Response:
        store = self._settings.store
        text = self._metrics.render(store.errors, not store.faults)
        return http.Response.make(200, text, {"content-type": "text/plain; version=0.0.4; charset=utf-8"})

    async def doctor(self, url: str | None, asker: connection.Client) -> http.Response:
        findings = await diagnose(self._settings, self._journal, self._metrics.ledger)
        findings += await examine_url(url, asker, self._settings, self._resolver) if url else []
        return _json(200, {"findings": [asdict(finding) for finding in findings]})


def _json(status: int, body: object) -> http.Response:
    return http.Response.make(status, json.dumps(body) + "\n", {"content-type": "application/json"})
