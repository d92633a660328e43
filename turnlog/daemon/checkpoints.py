"""Signs the store on a timer, and writes each new checkpoint to a folder."""

import asyncio
import math
import os
import tempfile
from pathlib import Path

from prometheus_client import CollectorRegistry, Gauge

from turnlog import audit
from turnlog.actors import logs
from turnlog.audit.anchors import File
from turnlog.audit.checkpoints.notes import Checkpoint, SigningKey
from turnlog.daemon.reads import Reads
from turnlog.events.errors import ConfigError
from turnlog.store import Log, files

EVERY_S = 3600.0


class Checkpoints:
    """Each checkpoint must extend the folder's newest, so a store that has been rolled back is never signed."""

    def __init__(self, signing_key: File, folder: File, every_s: float = EVERY_S) -> None:
        if not 0 < every_s < math.inf:
            raise ConfigError("the time between checkpoints must be more than 0")
        self.key, self._every_s = SigningKey.read(signing_key), every_s
        self._folder = Path(folder).expanduser().absolute()
        files.make_folder(self._folder)
        self.paths = [str(Path(path).expanduser().resolve()) for path in (signing_key, folder)]
        self._kept: str | None = None
        if newest := max(self._folder.glob(f"{'[0-9]' * 10}.checkpoint"), default=None):
            try:
                self._kept = Checkpoint.verified(newest.read_text("utf-8", "replace"), self.key.public).note
            except audit.CheckpointFailed as error:
                raise ConfigError(f"{newest}: {error}. Each signing key needs a folder of its own") from None
        self._signed_at = Gauge(
            "turnlog_checkpoint_timestamp_seconds", "When a checkpoint last covered the store", registry=None
        )

    def register_metric(self, registry: CollectorRegistry) -> None:
        registry.register(self._signed_at)

    async def run(self, log: Log) -> None:
        """Signs at once, and then on the timer. A failure is logged, and the next try comes at the usual time."""
        in_thread = Reads(1)
        while True:
            try:
                await in_thread(self._write, log)
                self._signed_at.set_to_current_time()
            except Exception as error:
                logs.logger().error("no checkpoint was made", error=str(error))
            await asyncio.sleep(self._every_s)

    def _write(self, log: Log) -> None:
        if (note := audit.checkpoint(log, self.key, after=self._kept)) == self._kept:
            return
        path = self._folder / f"{Checkpoint.parse(note).size:010}.checkpoint"
        with tempfile.TemporaryDirectory(dir=self._folder, prefix=".") as scratch:  # so that no reader sees half of it
            files.write_new(draft := Path(scratch, path.name), note.encode())
            draft.chmod(0o644)
            os.replace(draft, path)
        files.sync_folder(self._folder)
        self._kept = note
        logs.logger().info("checkpoint", file=str(path), note=note)
