# Harbor, Terminal-Bench's runner, which needs Python 3.12. Its test adds agentm's wheel.
[ -x "$AGENTM_TEST_CACHE/harbor/bin/harbor" ] || {
    micromamba create -q -y -p "$AGENTM_TEST_CACHE/harbor" -c conda-forge 'python=3.13'
    uv pip install -q --python "$AGENTM_TEST_CACHE/harbor" 'harbor==0.26.*'
}
