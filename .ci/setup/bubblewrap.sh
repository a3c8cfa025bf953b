# bubblewrap, on which the `sandbox` scenario runs.
command -v bwrap >/dev/null || {
    apt-get update -qq
    apt-get install -y -qq --no-install-recommends bubblewrap
}

# Docker's client alone, to check the options of `sandbox:container`. No engine is started.
command -v docker >/dev/null || [ -x "$AGENTM_TEST_CACHE/docker/bin/docker" ] ||
    micromamba create -q -y -p "$AGENTM_TEST_CACHE/docker" -c conda-forge docker-cli
