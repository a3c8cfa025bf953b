name: rca:harness.sync
description: rca, waiting for an audit of its reasoning every 5 turns.
extends: rca:harness

config:
  agentm: # llmharness.adapters.agentm
    mode: sync
