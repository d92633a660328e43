"""The folders that the user trusts, and the rules that they saved in others. Kept where no project can reach."""

import os

import msgspec
import platformdirs

from turnlog.events.content import Json
from turnlog.project.jsonfile import convert, read_json, update_json
from turnlog.project.layout import Layout


class Trust(msgspec.Struct, frozen=True):
    folders: tuple[str, ...] = ()
    rules: dict[str, tuple[str, ...]] = {}  # by folder: allow rules that apply there without trust

    @classmethod
    def load(cls) -> "Trust":
        return convert(_path(), read_json(_path()) or {}, cls)

    def covering(self, layout: Layout) -> list[str]:
        """Trust reaches down within one repository, and never into another that is cloned beneath it."""
        return [folder for folder in layout.lineage if _key(folder) in self.folders]

    def saved_rules(self, layout: Layout) -> tuple[str, ...]:
        return self.rules.get(_key(layout.cwd), ())


def grant(folder: str) -> None:
    def add(data: Json) -> None:
        data["folders"] = sorted({*convert(_path(), data, Trust).folders, _key(folder)})

    update_json(_path(), add)


def revoke(folder: str) -> None:
    def remove(data: Json) -> None:
        data["folders"] = [other for other in convert(_path(), data, Trust).folders if other != _key(folder)]
        data.get("rules", {}).pop(_key(folder), None)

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
