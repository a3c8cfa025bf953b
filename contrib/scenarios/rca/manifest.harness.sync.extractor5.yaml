name: rca:harness.sync.extractor5
description: rca with a graph of its reasoning, added to every 5 turns, and no auditor.
extends: rca:harness.sync

config:
  agentm: # llmharness.adapters.agentm
    auditor: false
