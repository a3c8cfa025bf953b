"""The interactive terminal: `client.Terminal` draws whatever a `protocol.Backend` tells it."""
