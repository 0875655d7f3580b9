"""Makes the record of a reply, under every key that can prove it."""

import time
from dataclasses import replace

from ..open_webui.replies import with_confused_calls
from .history import History
from .keys import Step
from .record import Contents, Record, seal


def file_reply(
    id: str,
    history: History,
    step: Step,
    contents: Contents,
    earlier_reasoning_digest: str | None,
    fused: Step | None = None,
    apart: Step | None = None,
) -> tuple[Record, Contents]:
    """Seals a reply, and lists the addresses that find it.

    `step` is the reply as its client will send it back, and `fused` is that if the client merges it with others.
    A reply to Continue that calls a tool first comes back as a message of its own, and that is `apart`.

    `earlier_reasoning_digest` is None if its inputs are not known, so that they prove nothing.
    Returns the record, and its contents as they were sealed.
    """
    confused = with_confused_calls(step.message.calls)
    versions = [step, *([step.with_calls(confused)] if confused else [])]
    inputs = [] if earlier_reasoning_digest is None else step.inputs(earlier_reasoning_digest)
    keys = step.secret_keys + [version.exact_key(one) for version in versions for one in inputs]
    if not contents.is_continued:  # or the first half of its answer is one of its inputs
        keys += map(step.prompt_key, inputs)
    if fused and earlier_reasoning_digest is not None:
        keys += map(fused.exact_key, fused.inputs(earlier_reasoning_digest))
    if apart and earlier_reasoning_digest is not None:
        inputs_apart = apart.inputs(earlier_reasoning_digest)
        keys += map(apart.exact_key, inputs_apart)
        inputs += inputs_apart
    contents = replace(
        contents,
        shown_digest=step.thought.address,
        answers=[version.answer for version in versions],
        opening=step.opening,
        made_from=[one.mark for one in inputs],
        utc_offsets=step.place.system.utc_offsets,
        question=step.place.question if step.place.turn else "",
    )
    payload, locks = seal(contents.as_json(), {key.secret for key in keys})
    addresses = [id, *(key.address for key in keys), step.answer_address, step.exchange_address]
    record = Record(
        id=id,
        addresses=tuple(dict.fromkeys(addresses)),
        created=time.time(),
        source=history.source,
        user=history.scope.user,
        chat=history.scope.chat,
        payload=payload,
        locks=locks,
        hints="".join(step.hints(earlier_reasoning_digest or "")),
    )
    return record, contents
