# The servers behind `agentm eval --engine temporal`: Temporal's development server and PostgreSQL.
[ -x "$AGENTM_TEST_CACHE/temporal/bin/initdb" ] ||
    micromamba create -q -y -p "$AGENTM_TEST_CACHE/temporal" -c conda-forge temporalio-cli postgresql
