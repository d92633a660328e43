"""What the benchmarks that run turnlog alone share."""

import os
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent / "peers"))
from measure import source_text  # noqa: F401


@contextmanager
def sealed():
    """A scratch folder, and an environment with no key, endpoint or settings but those that the benchmark sets."""
    with tempfile.TemporaryDirectory() as name:
        kept = {"PATH": os.environ["PATH"], "HOME": name, "TURNLOG_MANAGED_DIR": name}
        os.environ.clear()
        os.environ.update(kept | {"ANTHROPIC_BASE_URL": "http://127.0.0.1:9", "ANTHROPIC_API_KEY": "dummy"})
        yield Path(name)


def table(headings, rows) -> None:
    for row in (headings, ["---"] * len(headings), *rows):
        print(f"| {' | '.join(map(str, row))} |")
