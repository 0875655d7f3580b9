"""What is written out of the flow list: fixtures by `reasoning.save`, and mitmproxy's own files and exports."""

import json
import re
from pathlib import Path

from mitmproxy import command, ctx, exceptions, http, types

from ..fixtures.format import SUFFIX
from ..internals import substitute_flows
from . import recorded
from .changes import name_steps
from .flow_list import FlowList, Settings
from .lines import counted
from .masks import Masks

_LOOP = re.compile(r"(?:loop )?([0-9a-f]{4,})")
_USAGE = "select a chat flow and say `reasoning.save @focus PATH`, or copy the command from the top of its transcript"


class Saving:
    def __init__(self, settings: Settings, flow_list: FlowList, masks: Masks) -> None:
        self._settings, self._list, self._masks = settings, flow_list, masks
        substitute_flows(when_saved=self._masked_with_its_capture, when_exported=self._masks.copy_of)

    def _masked_with_its_capture(self, flow: http.HTTPFlow) -> http.HTTPFlow:
        """So that File > Open can bring its transcript back."""
        masked = self._masks.copy_to_save(flow)
        if capture := self._list.captures.get(flow):
            masks = self._masks.of(flow)
            scrubbed = self._settings.recorder.without_secrets(masks.capture(capture))
            masked.metadata[recorded.SAVED] = json.dumps(masks.nested(recorded.as_saved(scrubbed)))
        return masked

    @command.command("reasoning.save")  # type: ignore[untyped-decorator]
    def save(self, which: str = "", path: types.Path = types.Path()) -> str:  # noqa: B008
        """Save a whole conversation as a fixture. Name it as @focus (the selected flow), or by its loop, as in a3f0."""
        loop = self._loop_named(which)
        listed = self._list.exchanges_of(loop)
        captures = sorted((one for one in listed if one.replayable), key=lambda capture: capture.sent.time)
        if not captures:
            raise exceptions.CommandError("no exchange of this conversation has finished, unedited")
        target = Path(path).expanduser()
        if target.is_dir() or path.endswith("/"):
            target /= loop[:8]
        target = target.with_name(target.name.removesuffix(SUFFIX).removesuffix(".json") + SUFFIX).absolute()
        try:
            count = self._settings.recorder.save(target, captures)
        except OSError as error:
            raise exceptions.CommandError(f"cannot write {target}: {error.strerror}") from None
        said = [f"saving {counted(count, 'exchange')} of loop {loop[:4]} to {target}"]
        steps = {capture.report.step for capture in listed if not capture.task}
        if absent := [step for step in range(1, max(steps)) if step not in steps]:
            said.append(f"the list lacks {name_steps(absent)}")
        if unfit := len(listed) - len(captures):
            said.append(f"left out {counted(unfit, 'unfinished or edited exchange')}")
        return "; ".join(said)

    def _loop_named(self, which: str) -> str:
        captures = self._list.captures
        if named := _LOOP.fullmatch(which.lower()):
            loops = {one.report.loop for one in captures.values() if one.report.loop.startswith(named[1])}
        elif which.startswith(("@", "~")):
            flows = ctx.master.addons.get("view").resolve(which)
            loops = {captures[flow].report.loop for flow in flows if flow in captures}
        else:
            raise exceptions.CommandError(f"name a conversation first: {_USAGE}")
        if len(loops) != 1:
            found = f"{len(loops)} conversations" if loops else "no conversation"
            raise exceptions.CommandError(f"that names {found}; {_USAGE}")
        return loops.pop()
