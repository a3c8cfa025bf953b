from contextlib import ExitStack

import pytest

from agentm.core.abi.errors import ProviderError
from agentm.testing import ScriptedModel
from agentm.testing.providers import ProviderConformance
from support.server import WIRES, Failure, Server


class TestScriptedModel(ProviderConformance):
    @pytest.fixture
    def serve(self):
        return ScriptedModel


class TestWires(ProviderConformance):
    @pytest.fixture(
        params=[(wire, client) for wire in WIRES for client in ("http", "sdk")], ids=str
    )
    def serve(self, request):
        wire, client = request.param

        def serve(*replies):
            script = [
                Failure(r.status, str(r)) if isinstance(r, ProviderError) else r for r in replies
            ]
            return servers.enter_context(Server(*script)).provider(wire, client=client)

        with ExitStack() as servers:
            yield serve
