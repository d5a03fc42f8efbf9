"""Users by number and by name, and who among them is an admin."""

import grp
import os
import pwd
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from .errors import UserError


@lru_cache(4096)
def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except (KeyError, OverflowError):
        return str(uid)


def uid_named(name: str) -> int:
    """By a name, or by the number itself."""
    try:
        return pwd.getpwnam(name).pw_uid
    except (KeyError, ValueError):
        if name.isascii() and name.isdecimal() and len(name) < 11 and int(name) < 2**32:
            return int(name)
        raise UserError(f"there is no user '{name}'; give a name that `id` knows, or a uid") from None


def owner_of(pid: int) -> int | None:
    """A process's effective uid; None if it is gone or hidden."""
    try:
        return Path(f"/proc/{pid}").stat().st_uid
    except OSError:
        return None


def is_admin(uid: int, admins: Iterable[str]) -> bool:
    """Root and the service's own user always are. `admins` has names, uids and @groups."""
    return uid in (0, os.geteuid()) or any(
        _in_group(uid, entry[1:]) if entry.startswith("@") else entry in (str(uid), user_name(uid))
        for entry in admins
    )


def _in_group(uid: int, name: str) -> bool:
    """SSSD can leave a group's list of members empty, so this asks for the user's groups."""
    try:
        group, user = grp.getgrnam(name), pwd.getpwuid(uid)
    except (KeyError, OverflowError):
        return False
    return group.gr_gid in os.getgrouplist(user.pw_name, user.pw_gid)
