"""`stats` and `forget`."""

import glob
import re
import sys
import time
from argparse import Namespace
from contextlib import closing

from .. import store
from ..core.matching.scope import id_digest
from ..core.text import format_size
from ..store.backend import Selection


def stats(arguments: Namespace) -> int:
    with closing(store.connect(arguments.store, mend=False)) as backend:
        found = backend.stats()
    print(f"store:    {backend.where}\nreplies:  {found.replies}")
    print(f"texts:    {found.texts}\nsize:     {format_size(found.size)}")
    if found.least_recent_use:
        print(f"idlest:   last used {time.strftime('%Y-%m-%d %H:%M', time.localtime(found.least_recent_use))}")
    return 0


def forget(arguments: Namespace) -> int:
    user, chat, age = arguments.user, arguments.chat, arguments.older_than
    selection = Selection(
        None if age is None else time.time() - age,
        user and id_digest(user),
        chat and id_digest(re.sub(r"^.*/c/([^/?#]+).*", r"\1", chat)),  # the chat's whole address will do
    )
    if arguments.all == (selection != Selection()):
        print("say what to forget: --all, or any of --older-than, --user and --chat", file=sys.stderr)
        return 2
    with closing(store.connect(arguments.store, mend=False)) as backend:
        count = backend.forget(selection)
    print(f"forgot {count} {'reply' if count == 1 else 'replies'}")
    if not count and (user or chat):
        print("Users and chats are known by id, and only with Open WebUI's ENABLE_FORWARD_USER_INFO_HEADERS=true.")
    for path in sorted(glob.glob(glob.escape(backend.where) + ".corrupt-*")):
        print(f"{path} was set aside, and may still hold reasoning; delete it yourself")
    return 0
