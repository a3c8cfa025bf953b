# llama.cpp's server, which speaks all three wire formats.
[ -x "$AGENTM_TEST_CACHE/llama/bin/llama-server" ] ||
    micromamba create -q -y -p "$AGENTM_TEST_CACHE/llama" -c conda-forge 'llama.cpp=*=cpu*'
