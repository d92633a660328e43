"""Reading, proving, branching, moving and erasing sessions.

Each call takes a `Log`, and only `compare` calls a model.
Names load when they are first used, so that a command pays only for its own.
"""

from functools import wraps
from types import FunctionType
from typing import TYPE_CHECKING

from turnlog.lazy import lazy_exports

if TYPE_CHECKING:
    from turnlog.audit.anchors import Anchor as Anchor
    from turnlog.audit.anchors import heads as heads
    from turnlog.audit.anchors import parse_anchors as parse_anchors
    from turnlog.audit.backups import backup as backup
    from turnlog.audit.catalog import Listed as Listed
    from turnlog.audit.catalog import sessions as sessions
    from turnlog.audit.checkpoints.notes import CheckpointFailed as CheckpointFailed
    from turnlog.audit.checkpoints.notes import generate_signing_key as generate_signing_key
    from turnlog.audit.checkpoints.notes import public_key as public_key
    from turnlog.audit.checkpoints.proofs import prove_consistency as prove_consistency
    from turnlog.audit.checkpoints.proofs import verify_consistency as verify_consistency
    from turnlog.audit.checkpoints.signing import checkpoint as checkpoint
    from turnlog.audit.comparing import compare as compare
    from turnlog.audit.comparing import comparison_page as comparison_page
    from turnlog.audit.comparing.results import Compared as Compared
    from turnlog.audit.costs import Bill as Bill
    from turnlog.audit.costs import cost as cost
    from turnlog.audit.deletion import Deleted as Deleted
    from turnlog.audit.deletion import delete as delete
    from turnlog.audit.deletion import delete_labelled as delete_labelled
    from turnlog.audit.deletion import delete_older as delete_older
    from turnlog.audit.deletion import older_than as older_than
    from turnlog.audit.exporting import export as export
    from turnlog.audit.forks import fork as fork
    from turnlog.audit.history import History as History
    from turnlog.audit.holds import Held as Held
    from turnlog.audit.holds import Hold as Hold
    from turnlog.audit.holds import hold as hold
    from turnlog.audit.holds import list_holds as list_holds
    from turnlog.audit.holds import release_hold as release_hold
    from turnlog.audit.importing import Imported as Imported
    from turnlog.audit.importing import import_session as import_session
    from turnlog.audit.querying import BadQuery as BadQuery
    from turnlog.audit.querying import Rows as Rows
    from turnlog.audit.querying import query as query
    from turnlog.audit.rebuilding import Rebuilt as Rebuilt
    from turnlog.audit.rebuilding import request as request
    from turnlog.audit.rebuilding import requests as requests
    from turnlog.audit.redaction.erasure import Redacted as Redacted
    from turnlog.audit.redaction.erasure import redact as redact
    from turnlog.audit.replaying import Difference as Difference
    from turnlog.audit.replaying import Replayed as Replayed
    from turnlog.audit.replaying import replay as replay
    from turnlog.audit.reporting import report as report
    from turnlog.audit.rewinding import Rewound as Rewound
    from turnlog.audit.rewinding import rewind as rewind
    from turnlog.audit.selection import records as records
    from turnlog.audit.selection import show as show
    from turnlog.audit.selection import state as state
    from turnlog.audit.staging import verify_export as verify_export
    from turnlog.audit.timing import Profile as Profile
    from turnlog.audit.timing import profile as profile
    from turnlog.audit.trusting import trust as trust
    from turnlog.audit.trusting import untrusted as untrusted
    from turnlog.audit.verification import Erasure as Erasure
    from turnlog.audit.verification import Verdict as Verdict
    from turnlog.audit.verification import verify as verify
    from turnlog.audit.verification import verify_all as verify_all

_MODULES = {
    "anchors": ("Anchor", "heads", "parse_anchors"),
    "backups": ("backup",),
    "catalog": ("Listed", "sessions"),
    "checkpoints.notes": ("CheckpointFailed", "generate_signing_key", "public_key"),
    "checkpoints.proofs": ("prove_consistency", "verify_consistency"),
    "checkpoints.signing": ("checkpoint",),
    "holds": ("Held", "Hold", "hold", "list_holds", "release_hold"),
    "comparing": ("compare", "comparison_page"),
    "comparing.results": ("Compared",),
    "costs": ("Bill", "cost"),
    "deletion": ("Deleted", "delete", "delete_labelled", "delete_older", "older_than"),
    "exporting": ("export",),
    "forks": ("fork",),
    "history": ("History",),
    "importing": ("Imported", "import_session"),
    "trusting": ("trust", "untrusted"),
    "querying": ("BadQuery", "Rows", "query"),
    "rebuilding": ("Rebuilt", "request", "requests"),
    "redaction.erasure": ("Redacted", "redact"),
    "replaying": ("Difference", "Replayed", "replay"),
    "reporting": ("report",),
    "rewinding": ("Rewound", "rewind"),
    "selection": ("records", "show", "state"),
    "staging": ("verify_export",),
    "timing": ("Profile", "profile"),
    "verification": ("Erasure", "Verdict", "verify", "verify_all"),
}
_load, __dir__ = lazy_exports(__name__, _MODULES)


def __getattr__(name: str) -> object:
    """Loads a name. A function that takes a `Log` says so when it is given a store's path or an engine."""
    from turnlog.events.errors import ConfigError
    from turnlog.store import Log

    found = _load(name)
    if not isinstance(found, FunctionType) or found.__code__.co_varnames[0] != "log":
        return found

    @wraps(found)
    def checked(log: object, *args: object, **keywords: object) -> object:
        if not isinstance(log, Log):
            raise ConfigError(f"audit.{name} takes a Log, not a {type(log).__name__}: use open_log(path) or engine.log")
        return found(log, *args, **keywords)

    return globals().setdefault(name, checked)
