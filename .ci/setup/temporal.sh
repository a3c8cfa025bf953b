# The servers behind `agentm eval --engine temporal`: Temporal's development server and PostgreSQL.
[ -x "$AGENTM_TEST_CACHE/temporal/bin/temporal" ] ||
    micromamba create -q -y -p "$AGENTM_TEST_CACHE/temporal" -c conda-forge temporalio-cli

# PostgreSQL does not run as root, and the ordinary user who then runs it cannot enter root's home.
cached="$AGENTM_TEST_CACHE/postgresql"
prefix=$([ "$(id -u)" = 0 ] && echo /opt/agentm-tests/postgresql || echo "$cached")
[ -x "$prefix/bin/initdb" ] || micromamba create -q -y -p "$prefix" -c conda-forge postgresql
[ "$prefix" = "$cached" ] || ln -sfn "$prefix" "$cached"
