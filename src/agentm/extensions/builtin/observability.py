"""To be written."""

from agentm.core.abi.extension import ExtensionAPI, ExtensionManifest

MANIFEST = ExtensionManifest(name="observability", version="0.1.0", provides_role=("tracing",))


def install(api: ExtensionAPI, config: object) -> None:
    pass
