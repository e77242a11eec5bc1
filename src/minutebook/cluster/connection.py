"""Reaching Temporal, with the settings that its SDK reads."""

import logging
from datetime import timedelta
from functools import cache
from typing import Any

from temporalio import runtime as sdk
from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.service import RetryConfig, RPCError, RPCStatusCode

from minutebook.errors import ConfigError

FAILURES = (RPCError, RuntimeError)  # the second is how the SDK says that it cannot connect
RPC_TIMEOUT = timedelta(seconds=10)
_UNREACHABLE = ("tcp connect error", "dns error")  # which it tells from others only in words


async def connect(address: str, lazy: bool) -> Client:
    settings: dict[str, Any] = {**ClientConfig.load_client_connect_config()}
    # Short pauses, so that after an outage a worker is heard from before it is replaced.
    retries = RetryConfig(max_interval_millis=500)
    settings |= {"target_host": address, "lazy": lazy, "retry_config": retries}
    return await Client.connect(**settings, runtime=_sdk_runtime())


def is_outage(error: Exception) -> bool:
    if isinstance(error, RPCError):
        return error.status in (RPCStatusCode.UNAVAILABLE, RPCStatusCode.DEADLINE_EXCEEDED)
    return any(words in str(error) for words in _UNREACHABLE)


def unusable(address: str, error: BaseException) -> ConfigError:
    return ConfigError(
        f"cannot use Temporal at {address}: {error}. Check the address, and the TEMPORAL_*"
        " variables for the namespace, TLS and API key"
    )


@cache
def _sdk_runtime() -> sdk.Runtime:
    """The default one prints its warnings, and stops all work if nobody reads standard output."""
    forwarding = sdk.LogForwardingConfig(logging.getLogger("temporalio"))
    logs = sdk.LoggingConfig(sdk.LoggingConfig.default.filter, forwarding)
    return sdk.Runtime(telemetry=sdk.TelemetryConfig(logging=logs))
