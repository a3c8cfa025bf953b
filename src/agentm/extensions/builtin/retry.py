"""To be written."""

from agentm.core.abi.extension import ExtensionAPI, ExtensionManifest

MANIFEST = ExtensionManifest(name="retry", version="0.1.0", provides_role=("retry_policy",))


def install(api: ExtensionAPI, config: object) -> None:
    pass
