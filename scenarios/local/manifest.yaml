name: local
description: A coding agent for the current folder.

extensions:
  - module: agentm.extensions.builtin.system_prompt
    config:
      text: |
        You are a coding agent. Use the tools to look at the project and to change it.
        Read a file before you edit it. Make the smallest change that does the job, in the
        project's style, and check it by running the code or its tests. Prefer the file tools
        to bash, which may need approval; do not work around a refusal. Answer briefly, and say
        what you did not verify.
  - module: agentm.extensions.builtin.operations_local
  - module: agentm.extensions.builtin.tool_read
  - module: agentm.extensions.builtin.tool_write
  - module: agentm.extensions.builtin.tool_edit
  - module: agentm.extensions.builtin.tool_bash
  - module: agentm.extensions.builtin.tool_grep
  - module: agentm.extensions.builtin.tool_find
  - module: agentm.extensions.builtin.tool_ls
  - module: agentm.extensions.builtin.result_cap
  - module: agentm.extensions.builtin.session_store
  - module: agentm.extensions.builtin.observability
  - module: agentm.extensions.builtin.reply_check
