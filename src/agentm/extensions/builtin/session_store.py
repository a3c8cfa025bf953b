"""To be written."""

from agentm.core.abi.extension import ExtensionAPI, ExtensionManifest

MANIFEST = ExtensionManifest(
    name="session_store", version="0.1.0", provides_role=("session_store",)
)


def install(api: ExtensionAPI, config: object) -> None:
    pass
