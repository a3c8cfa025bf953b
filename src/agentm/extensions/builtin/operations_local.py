"""To be written."""

from agentm.core.abi.extension import ExtensionAPI, ExtensionManifest

MANIFEST = ExtensionManifest(
    name="operations_local", version="0.1.0", provides_role=("operations",)
)


def install(api: ExtensionAPI, config: object) -> None:
    pass
