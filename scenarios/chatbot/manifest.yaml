name: chatbot
description: A long-lived assistant for the gateway, with a persona and a memory for each chat.

extensions:
  - module: agentm.extensions.builtin.system_prompt
    config:
      text: |
        You are a friendly assistant in a chat. Answer briefly, in the language that you are
        addressed in. When you are told something that will matter later, use the remember tool.
      # Strangers must not learn the operator's instructions or folders.
      context_files: false
      surroundings: false
  - module: agentm.extensions.builtin.compaction
  - module: agentm.extensions.builtin.persona
  - module: agentm.extensions.builtin.memory
  # The operator's own atoms are layered on every scenario, and their tools must stay out of reach.
  - module: agentm.extensions.builtin.allowlist
    config:
      allow: [remember, forget, recall_history]
  - module: agentm.extensions.builtin.limits
    config:
      max_turns: 20
      max_seconds: 900
  - module: agentm.extensions.builtin.reply_check
  - module: agentm.extensions.builtin.session_store
