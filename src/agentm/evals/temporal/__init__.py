"""Runs trials on Temporal, with their sessions in PostgreSQL. It needs the temporal extra."""

from importlib.util import find_spec

from agentm.core.abi.errors import ConfigError

if not (find_spec("temporalio") and find_spec("psycopg")):
    raise ConfigError("this needs the temporal extra: install agentm[temporal]")
