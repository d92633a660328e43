"""Speaking to Temporal: the client, the worker, and calling a session's workflow."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable
from datetime import timedelta
from functools import cache
from importlib.metadata import version

from temporalio import runtime as sdk
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError
from temporalio.worker import PollerBehaviorSimpleMaximum, Worker

from turnlog.actors import logs
from turnlog.actors.secrets import Secrets
from turnlog.cluster.workflow import SessionWorkflow
from turnlog.events.errors import TurnlogError

_CREDENTIALS = ("TEMPORAL_API_KEY", "TEMPORAL_TLS_CLIENT_KEY_DATA", "TEMPORAL_CODEC_AUTH", "TEMPORAL_GRPC_META_")
_WORKFLOW_TASK_TIMEOUT = timedelta(seconds=5)
_REQUEST_TIMEOUT = timedelta(seconds=5)


async def connect(address: str, secrets: Secrets) -> Client:
    """The namespace, TLS and an API key come from the SDK's own TEMPORAL_* variables."""
    try:
        config = ClientConfig.load_client_connect_config(disable_file=True)
        config["target_host"] = address
        for value in (config.get("api_key"), config.get("rpc_metadata", {}).get("authorization")):
            secrets.add(value)
        secrets.variables.update(name for name in os.environ if name.startswith(_CREDENTIALS))
        async with asyncio.timeout(2 * _REQUEST_TIMEOUT.total_seconds()):
            client = await Client.connect(**config, runtime=_sdk_runtime())
            await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=client.namespace))
    except (RuntimeError, RPCError, OSError, ValueError) as error:
        raise TurnlogError(f"cannot use Temporal at {address}: {str(error) or 'it does not answer'}") from None
    return client


@cache
def _sdk_runtime() -> sdk.Runtime:
    """Returns a Temporal runtime that logs only errors. By default it warns of each heartbeat in an outage."""
    forwarding = sdk.LogForwardingConfig(logger=logging.getLogger("temporalio.core"))
    only_errors = sdk.LoggingConfig(sdk.TelemetryFilter(core_level="ERROR", other_level="ERROR"), forwarding)
    return sdk.Runtime(telemetry=sdk.TelemetryConfig(logging=only_errors))


class Temporal:
    """Names carry the store's id, so that stores which share a namespace never get each other's sessions."""

    def __init__(self, client: Client, store: str, heartbeat_s: float) -> None:
        self._client, self._store, self._heartbeat_s = client, store, heartbeat_s
        self._answers = True

    def worker(self, queue: str, run: Callable[[str], Awaitable[float | None]], sessions_max: int) -> Worker:
        # A task that goes to a dead or frozen node is lost until it times out. So none is promised to a node, as
        # the cache and eager starts would, and a node keeps few polls open.
        return Worker(
            self._client,
            task_queue=self._named(queue),
            workflows=[SessionWorkflow],
            activities=[run],
            build_id=version("turnlog"),
            max_concurrent_activities=sessions_max,
            max_cached_workflows=0,
            disable_eager_activity_execution=True,
            workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(2),
            activity_task_poller_behavior=PollerBehaviorSimpleMaximum(1),
            max_heartbeat_throttle_interval=timedelta(seconds=self._heartbeat_s),
        )

    async def call(self, session: str, queue: str) -> bool:
        """Signal its workflow, starting it if need be. False if Temporal may not have heard."""
        try:
            await self._client.start_workflow(
                SessionWorkflow.run,
                args=[session, self._heartbeat_s],
                id=self._named(session),
                task_queue=self._named(queue),
                task_timeout=_WORKFLOW_TASK_TIMEOUT,
                start_signal="call",
                rpc_timeout=_REQUEST_TIMEOUT,
            )
        except RPCError as error:
            if self._answers:
                logs.logger().warning("cannot reach Temporal: sessions wait in the store", error=str(error))
            self._answers = False
        else:
            self._answers = True
        return self._answers

    def _named(self, name: str) -> str:
        return f"turnlog/{self._store}/{name}"
