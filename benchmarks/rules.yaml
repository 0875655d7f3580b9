# The upstream is on loopback, so these stand in for the rules of the providers' hosts.
rules:
  - {match: {model: "claude-*"}, bridge: messages}
  - {match: {model: "gpt-*"}, bridge: responses, bridge_when: always}
  - {match: {model: carried}, carry: {reasoning_text: text, reasoning_opaque: signature}}
