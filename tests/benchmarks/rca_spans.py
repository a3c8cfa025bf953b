"""Times rca's tools on a made-up case of 10 million spans, in which service-7 is slow.

An argument sets the number of spans.
"""

import asyncio
import resource
import sys
import tempfile
import time
from pathlib import Path

import duckdb

from agentm.core.abi.session_config import AgentSessionConfig
from agentm.core.runtime.session import AgentSession
from agentm.testing import ScriptedModel

# Each trace is a chain of ten calls, through one of four groups of services.
SPANS = """
SELECT TIMESTAMP '2026-01-05' + to_milliseconds(i // 10) AS time,
  md5((i // 10)::VARCHAR) AS trace_id, hex(hash(i)) AS span_id,
  CASE WHEN i % 10 > 0 THEN hex(hash(i - 1)) END AS parent_span_id,
  'GET /' || (i // 40 % 5) AS span_name, 'service-' || (i % 40) AS service_name,
  ((10 - i % 10) * 5e6 + hash(i) % 1e6 + (i % 40 <= 7)::INT * {delay})::BIGINT AS duration,
  'Ok' AS "attr.status_code"
FROM range({count}) r(i)"""
QUERIES = {
    "p99 by service": "SELECT service_name, quantile_cont(duration, 0.99) FROM abnormal_traces "
    "GROUP BY 1",
    "join to parents": "SELECT p.service_name, c.service_name, count(*) FROM abnormal_traces c "
    "JOIN abnormal_traces p ON (p.trace_id, p.span_id) = (c.trace_id, c.parent_span_id) "
    "GROUP BY ALL",
    "every row": "FROM abnormal_traces",
    "cross join": "SELECT max(a.duration % b.duration) FROM normal_traces a, abnormal_traces b",
}


async def main(spans):
    with tempfile.TemporaryDirectory() as folder:
        for period, delay in (("normal", 0), ("abnormal", 2e8)):
            rows = duckdb.sql(SPANS.format(count=spans // 2, delay=delay))
            rows.write_parquet(f"{folder}/{period}_traces.parquet")
        atoms = [
            ("contrib.extensions.rca.rca_case", {"data_dir": folder}),
            "contrib.extensions.rca.rca_ranking",
        ]
        config = AgentSessionConfig(cwd=Path(folder), extensions=atoms, provider=ScriptedModel())
        began = time.perf_counter()
        session = await AgentSession.create(config)
        print(f"{'start':16}{time.perf_counter() - began:6.2f} s")
        calls = [(tool, tool, {}) for tool in ("list_tables", "rank_services")]
        calls += [(label, "query_sql", {"sql": sql}) for label, sql in QUERIES.items()]
        for label, tool, arguments in calls:
            began = time.perf_counter()
            last_line = (await session.call_tool(tool, arguments)).text.splitlines()[-2:]
            print(f"{label:16}{time.perf_counter() - began:6.2f} s  {' '.join(last_line)[:90]}")
        await session.shutdown()
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"DuckDB: {used.ru_utime + used.ru_stime:.0f} s of CPU, peak {used.ru_maxrss >> 10} MB")


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 10_000_000))
