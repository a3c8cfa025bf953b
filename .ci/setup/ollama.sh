# Ollama, which cuts a prompt that does not fit and says nothing.
[ -x "$AGENTM_TEST_CACHE/ollama/bin/ollama" ] ||
    micromamba create -q -y -p "$AGENTM_TEST_CACHE/ollama" -c conda-forge 'ollama=*=cpu*'
