# bubblewrap, on which the `sandbox` scenario runs.
command -v bwrap >/dev/null || {
    apt-get update -qq
    apt-get install -y -qq --no-install-recommends bubblewrap
}
