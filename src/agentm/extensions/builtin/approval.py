"""To be written."""

from agentm.core.abi.extension import ExtensionAPI, ExtensionManifest

MANIFEST = ExtensionManifest(name="approval", version="0.1.0", provides_role=("approval_policy",))


def install(api: ExtensionAPI, config: object) -> None:
    pass
