import pytest

from support.server import Server


@pytest.fixture
def serve():
    """`serve(*replies)` starts a scripted server, which ends with the test."""
    servers = []

    def serve(*replies, **options):
        servers.append(Server(*replies, **options))
        return servers[-1]

    yield serve
    for server in servers:
        server.close()
