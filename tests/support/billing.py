"""Bills Messages requests by Anthropic's documented rules for its prompt cache. A token is four bytes of JSON."""

import json

WRITE, READ, LIFETIME, LOOKBACK, MOST_MARKS, FEWEST_TOKENS = 1.25, 0.1, 300, 20, 4, 1024


class Bill:
    def __init__(self):
        self.cost = self.uncached = 0
        self._entries = {}  # a prefix -> when it expires

    @property
    def share(self):
        return self.cost / self.uncached

    def add(self, body, now):
        blocks = [*body.get("tools", ()), *body.get("system", ())]
        preamble = len(blocks)
        blocks += [block for message in body["messages"] for block in message["content"]]
        marks = [at for at, block in enumerate(blocks) if "cache_control" in block]
        marks += [len(blocks) - 1] * ("cache_control" in body)
        assert len(marks) <= MOST_MARKS and not any("thinking" in blocks[at]["type"] for at in marks if at >= preamble)
        prefixes, tokens, prefix, count = [], [], None, 0
        for at, block in enumerate(blocks):
            text = json.dumps({key: value for key, value in block.items() if key != "cache_control"})
            options = json.dumps([body.get("thinking"), body.get("tool_choice")]) if at >= preamble else ""
            prefixes.append(prefix := hash((prefix, text, options)))
            tokens.append(count := count + len(text) / 4)
        marks = [at for at in marks if tokens[at] >= FEWEST_TOKENS]
        in_sight = {at for mark in marks for at in range(max(mark - LOOKBACK + 1, 0), mark + 1)}
        hits = [at for at in in_sight if self._entries.get(prefixes[at], 0) > now]
        read = max((tokens[at] for at in hits), default=0)
        written = max((tokens[at] - read for at in marks), default=0)
        self._entries |= {prefixes[at]: now + LIFETIME for at in (*marks, *hits)}
        self.cost += READ * read + WRITE * written + (count - read - written)
        self.uncached += count
