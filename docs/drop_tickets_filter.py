"""
title: Drop reasoning-relay's tickets
description: Release 0.2.0 left tickets in chats. Without the relay, strict providers refuse them.
"""


class Filter:
    def inlet(self, body: dict) -> dict:
        messages = []
        for message in body["messages"]:
            details = message.pop("reasoning_details", None) or []
            if others := [entry for entry in details if entry.get("format") != "reasoning-relay-v1"]:
                message["reasoning_details"] = others
            # A reply that was stopped while thinking holds nothing but its ticket.
            if not details or others or message.get("content") or message.get("tool_calls"):
                messages.append(message)
        return body | {"messages": messages}
