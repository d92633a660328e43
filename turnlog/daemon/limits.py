"""The daemon's bounds. Those on a session's queue and on requests to the model are the engine's."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    body_bytes_max: int = 32_000_000  # 413
    bodies_bytes_max: int = 256_000_000  # of all requests in progress together: 503
    body_timeout_s: float = 60.0  # 408
    requests_max: int = 4096  # in progress, streams aside: 503
    subscribers_max: int = 4096  # 503
    backlog_items_max: int = 512  # for one subscriber. Past it, deltas are lost and events are read from the log
    send_timeout_s: float = 30.0  # a subscriber that takes nothing for this long is dropped
    reauthenticate_s: float = 1.0  # a stream sends nothing on an authentication that is older
    query_timeout_s: float = 60.0  # 400
    query_memory_mb: int = 1000  # 400
    query_bytes_max: int = 32_000_000  # of an answer's rows. Past it, the answer is marked as truncated
    heartbeat_s: float = 15.0
    poll_s: float = 0.2  # how soon a subscriber hears of what another process has logged
    sweep_s: float = 2.0  # how soon a turn is noticed once its owner has died
    webhook_timeout_s: float = 15.0  # for one try
    webhook_retry_s: float = 1.0  # the first pause between tries. It doubles, and no webhook is ever given up
    webhook_retry_max_s: float = 300.0
