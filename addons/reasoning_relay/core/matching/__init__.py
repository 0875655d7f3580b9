"""Decides which stored reply an assistant message is, if any. docs/internals.md gives the reasons.

A few keys are made from a message (`keys`). A key finds a record and decrypts it (`record`), and so is the proof.
`filing` puts a reply under its keys, and `matcher` tries them. `whose_thought` then decides what may go back.
"""
