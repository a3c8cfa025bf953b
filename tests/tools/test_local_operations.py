import pytest

from agentm.testing import atom
from agentm.testing.operations import OperationsConformance


class TestLocal(OperationsConformance):
    @pytest.fixture
    async def operations(self, coder):
        apis = []
        await coder(atom(apis.append))
        return apis[0].get_operations()
