"""Keeps the flow list within its limits."""

from collections.abc import Collection

from mitmproxy.flow import Flow


class Bounds:
    def __init__(self) -> None:
        self._sizes: dict[bool, dict[Flow, int]] = {True: {}, False: {}}  # of chats, and of the rest; the oldest first
        self._totals = {True: 0, False: 0}

    def flows(self) -> list[Flow]:
        return [*self._sizes[True], *self._sizes[False]]

    def note(self, flow: Flow, size: int, is_chat: bool) -> None:
        if flow in self._sizes[not is_chat]:  # it has been edited
            self.forget(flow)
        self._totals[is_chat] += size - self._sizes[is_chat].get(flow, 0)
        self._sizes[is_chat][flow] = size

    def forget(self, flow: Flow) -> None:
        for is_chat, sizes in self._sizes.items():
            self._totals[is_chat] -= sizes.pop(flow, 0)

    def next_to_go(self, most_flows: int, most_bytes: int, spared: Collection[Flow]) -> Flow | None:
        """Only a finished one, since removing a live flow would kill it."""
        chats, others = self._sizes[True], self._sizes[False]
        if len(chats) + len(others) <= most_flows and sum(self._totals.values()) <= most_bytes:
            return None
        chats_are_over = len(chats) > most_flows or self._totals[True] > most_bytes
        for candidates in (others, chats if chats_are_over else {}):
            if flow := next((flow for flow in candidates if not flow.live and flow not in spared), None):
                return flow
        return None
