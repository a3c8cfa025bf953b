"""What the model should not get unasked: secret files, credentials, and files that run later."""

import os
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from agentm.core.abi.extension import Session

_CREDENTIAL = (
    r"(?i)API_?KEY|BEARER|(^|_)(KEY|TOKEN|SECRET|PAT|CREDENTIALS?)$|PASS(WORD|WD|PHRASE)$"
    r"|SECRET_|_(CUSTOM|OTLP(_\w+)?)_HEADERS$"
)
_UNATTENDED = {
    "DEBIAN_FRONTEND": "noninteractive",
    "EDITOR": "false",
    "GCM_INTERACTIVE": "never",
    "GIT_ASKPASS": "",
    "GIT_EDITOR": "true",  # keeps the message that git proposes
    "GIT_PAGER": "cat",
    "GIT_TERMINAL_PROMPT": "0",
    "NO_COLOR": "1",
    "PAGER": "cat",
    "PYTHONUNBUFFERED": "1",
    "SSH_ASKPASS_REQUIRE": "never",
    "TERM": "dumb",
    "VISUAL": "false",
}


def shell_environment(session: Session, passed: Sequence[str] = ()) -> dict[str, str]:
    """The process's variables without credentials, set so that no program waits for a person.

    What only a `.env` file sets is left out, since reading that file takes approval.
    """
    keys = set(_keys(session))
    return {
        name: value
        for name, value in os.environ.items()
        if any(fnmatchcase(name, pattern) for pattern in passed)
        or not (re.search(_CREDENTIAL, name) or value in keys)
    } | _UNATTENDED


def _keys(session: Session) -> Iterator[str]:
    model = session.resolve_model(session.model)
    yield from filter(None, [model.api_key, session.env.get(model.api_key_env or "")])
