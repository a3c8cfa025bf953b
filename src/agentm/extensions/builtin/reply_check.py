"""To be written."""

from agentm.core.abi.extension import ExtensionAPI, ExtensionManifest

MANIFEST = ExtensionManifest(name="reply_check", version="0.1.0", provides_role=("reply_check",))


def install(api: ExtensionAPI, config: object) -> None:
    pass
