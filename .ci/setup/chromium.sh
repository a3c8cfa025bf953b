# Debian's Chromium, in which the page of `agentm trace --html` is tested.
command -v chromium >/dev/null || {
    apt-get update -qq
    apt-get install -y -qq --no-install-recommends chromium fonts-dejavu-core
}
