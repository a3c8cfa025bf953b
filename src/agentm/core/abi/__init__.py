"""The types that the kernel, atoms and clients share. The main axes are also named here."""

from agentm.core.abi.extension import EventBus, ExtensionAPI, ExtensionManifest
from agentm.core.abi.ports import Operations, ResourceLoader, SessionManager, StreamFn
from agentm.core.abi.tool import Tool

__all__ = [
    "EventBus",
    "ExtensionAPI",
    "ExtensionManifest",
    "Operations",
    "ResourceLoader",
    "SessionManager",
    "StreamFn",
    "Tool",
]
