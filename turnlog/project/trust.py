"""Stores what the user has trusted in each folder, and the rules that they saved, outside any project."""

import os
from collections.abc import Iterable

import msgspec
import platformdirs

from turnlog.events.content import Json
from turnlog.events.permissions.paths import inside
from turnlog.project.jsonfile import convert, read_json, update_json
from turnlog.project.layout import Layout


class Trust(msgspec.Struct, frozen=True):
    folders: tuple[str, ...] = ()
    rules: dict[str, tuple[str, ...]] = {}  # by folder: allow rules that apply there without trust
    shown: dict[str, tuple[str, ...]] = {}  # by folder: the digests of the privileges that the user accepted

    @classmethod
    def load(cls) -> "Trust":
        return convert(_path(), read_json(_path()) or {}, cls)

    def covering(self, layout: Layout) -> list[str]:
        """Trust reaches down within one repository, and never into another that is cloned beneath it."""
        return [folder for folder in layout.lineage if _key(folder) in self.folders]

    def accepted(self, layout: Layout) -> frozenset[str]:
        """Gathers from the whole repository, which is safe because a digest covers its file's absolute path."""
        top = _key(layout.lineage[0])
        return frozenset(digest for folder, digests in self.shown.items() if inside(folder, top) for digest in digests)

    def saved_rules(self, layout: Layout) -> tuple[str, ...]:
        return self.rules.get(_key(layout.cwd), ())


def grant(folder: str, digests: Iterable[str]) -> None:
    """Trusts these privileges, in place of those that were trusted in the folder before."""
    digests = sorted(digests)

    def add(data: Json) -> None:
        before = convert(_path(), data, Trust)
        data["folders"] = sorted({*before.folders, _key(folder)})
        data["shown"] = before.shown | {_key(folder): digests}

    update_json(_path(), add)


def revoke(folder: str) -> None:
    """Takes back the trust in a folder and its subfolders, apart from other repositories."""

    def remove(data: Json) -> None:
        before, key = convert(_path(), data, Trust), _key(folder)
        below = (other for other in (*before.folders, *before.rules) if inside(other, key))
        gone = {key, *(other for other in below if key in Layout.of(other).lineage)}
        data["folders"] = [other for other in before.folders if other not in gone]
        data["rules"] = {other: rules for other, rules in before.rules.items() if other not in gone}
        data["shown"] = {other: digests for other, digests in before.shown.items() if other not in gone}

    update_json(_path(), remove)


def vouch_for(folder: str, rule: str) -> None:
    def add(data: Json) -> None:
        rules = convert(_path(), data, Trust).rules
        data["rules"] = rules | {_key(folder): list(dict.fromkeys((*rules.get(_key(folder), ()), rule)))}

    update_json(_path(), add)


def _key(folder: str) -> str:
    """JSON cannot hold a name that is not UTF-8."""
    return os.fsencode(folder).decode(errors="backslashreplace")


def _path() -> str:
    return os.path.join(platformdirs.user_config_dir("turnlog"), "trust.json")
