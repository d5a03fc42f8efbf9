"""CURVE keys. A folder holds the aggregator's secret, and in `allowed/` each node's public key and role."""

import os
import re
from pathlib import Path
from typing import Literal

import msgspec

from .atomic_write import atomic_write
from .errors import UserError

Role = Literal["agent", "login"]
AGGREGATOR = "aggregator"
NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"
MAX_FILE_BYTES = 4096
_Z85 = re.compile(r"[0-9a-zA-Z.\-:+=^!/*?&<>()\[\]{}@%$#]{40}")


class Secret(msgspec.Struct, frozen=True):
    """All that its holder needs to connect."""

    name: str
    public: str
    secret: str
    aggregator: str
    """The aggregator's public key."""


class Key(msgspec.Struct, frozen=True):
    """A public key, with its holder's name and role."""

    name: str
    """Its node's."""
    role: Role
    public: str


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(MAX_FILE_BYTES)


def read_secret(path: Path) -> Secret:
    try:
        secret, mode = msgspec.json.decode(_read(path), type=Secret), path.stat().st_mode
    except PermissionError:
        raise UserError(f"you may not read the key {path}; run this as its owner, or as root") from None
    except OSError as error:
        raise UserError(
            f"cannot read the key {path} ({error.strerror}); `trimtab keys make` makes one"
        ) from None
    except msgspec.DecodeError:
        secret, mode = None, 0
    if secret is None or not all(map(_Z85.fullmatch, (secret.public, secret.secret, secret.aggregator))):
        raise UserError(f"{path} is not a secret key; give a .secret file from `trimtab keys make`")
    if mode & 0o027:
        raise UserError(f"others can read or change the key {path}; run chmod 600 on it")
    return secret


def allowed_keys(folder: Path) -> tuple[list[Key], list[str]]:
    """And what is wrong with any file that is passed over. A file that others can write allows nothing."""
    keys, problems = [], []
    for path in sorted((folder / "allowed").glob("*.key")):
        try:
            key = msgspec.json.decode(_read(path), type=Key)
            if any(part.stat().st_mode & 0o022 for part in (path, path.parent)):
                problems.append(f"others can write {path} or its folder; run chmod go-w on them")
            else:
                keys.append(key)
        except (OSError, msgspec.DecodeError) as error:
            problems.append(f"{path} cannot be read as a key ({error})")
    return keys, problems


def _create(path: Path, value: Secret | Key, *, replace: bool = False) -> None:
    """Whole or not at all, and owned as its folder is, so that root can make keys for the service's user."""
    with atomic_write(path, mode=0o600, replace=replace) as file:
        file.write(msgspec.json.format(msgspec.json.encode(value)) + b"\n")
        _own_alike(Path(file.name))


def _own_alike(path: Path) -> None:
    if os.geteuid() == 0:
        os.chown(path, (folder := path.parent.stat()).st_uid, folder.st_gid, follow_symlinks=False)


def make_keys(folder: Path, names: list[str], role: Role) -> list[Path]:
    """Gives the secret files made. The aggregator's own key is made first, if there is none."""
    import zmq

    for name in names:
        if not re.fullmatch(NAME_PATTERN, name) or name == AGGREGATOR:
            raise UserError(f"'{name}' cannot name a key; give the node's host name")
        if (folder / "allowed" / f"{name}.key").exists() or (folder / f"{name}.secret").exists():
            raise UserError(f"{name} already has a key; revoke it first")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    (folder / "allowed").mkdir(0o700, exist_ok=True)
    _own_alike(folder / "allowed")
    made = []
    if not (own := folder / f"{AGGREGATOR}.secret").exists():
        public, secret = map(bytes.decode, zmq.curve_keypair())
        _create(own, Secret(AGGREGATOR, public, secret, public))
        made.append(own)
    aggregator = read_secret(own).public
    for name in dict.fromkeys(names):
        public, secret = map(bytes.decode, zmq.curve_keypair())
        _create(path := folder / f"{name}.secret", Secret(name, public, secret, aggregator))
        _create(folder / "allowed" / f"{name}.key", Key(name, role, public))
        made.append(path)
    return made


def _allowed_files(folder: Path, name: str) -> tuple[Path, Path]:
    """Of a node's key, and of the one before it. No node's name has a tilde."""
    if not re.fullmatch(NAME_PATTERN, name) or not (path := folder / "allowed" / f"{name}.key").exists():
        raise UserError(f"there is no key for '{name}' in {folder}; `trimtab keys list` shows them")
    return path, path.with_name(f"{name}~old.key")


def rotate_keys(folder: Path, names: list[str]) -> list[Path]:
    """Gives the secret files made. Each node's old key stays allowed until it is revoked."""
    import zmq

    files, made = {name: _allowed_files(folder, name) for name in names}, []
    if pending := [name for name, (_, old) in files.items() if old.exists()]:
        raise UserError(
            f"{pending[0]} still has two keys; first run `trimtab keys revoke --old {pending[0]}`"
        )
    aggregator = read_secret(folder / f"{AGGREGATOR}.secret").public
    for name, (current, old) in files.items():
        try:
            key = msgspec.json.decode(_read(current), type=Key)
        except msgspec.DecodeError:
            raise UserError(f"{current} cannot be read as a key; revoke it, and make another") from None
        public, secret = map(bytes.decode, zmq.curve_keypair())
        _create(old, key)
        _create(current, Key(name, key.role, public), replace=True)
        _create(path := folder / f"{name}.secret", Secret(name, public, secret, aggregator), replace=True)
        made.append(path)
    return made


def revoke_keys(folder: Path, names: list[str], *, only_old: bool = False) -> None:
    for name, (current, old) in {name: _allowed_files(folder, name) for name in names}.items():
        old.unlink(missing_ok=True)
        if not only_old:
            current.unlink()
            (folder / f"{name}.secret").unlink(missing_ok=True)
