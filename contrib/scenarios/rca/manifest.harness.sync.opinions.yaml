name: rca:harness.sync.opinions
description: rca with audits whose verdicts are logged, and never reach the model.
extends: rca:harness.sync

config:
  agentm: # llmharness.adapters.agentm
    reminders: false
