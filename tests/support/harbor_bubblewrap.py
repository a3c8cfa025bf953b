"""A Harbor environment that needs no container: this machine, read-only, and a task's own folders.

Harbor imports it, in its own Python.
"""

import asyncio
import os
import shutil
import tempfile
from pathlib import Path

from harbor.environments.base import BaseEnvironment, ExecResult

OWN = ("app", "installed-agent", "logs", "solution", "tests", "tmp")
INHERITED = ("HOME", "PATH", "SSL_", "UV_")  # and so no key


class Bubblewrap(BaseEnvironment):
    @staticmethod
    def type():
        return "bubblewrap"

    def _validate_definition(self):
        pass

    async def start(self, force_build):
        self._root = Path(tempfile.mkdtemp())
        for name in (*OWN, "logs/agent", "logs/verifier", "logs/artifacts"):
            (self._root / name).mkdir()

    async def stop(self, delete):
        shutil.rmtree(self._root)

    def _outside(self, path):
        return self._root / str(path).lstrip("/")

    async def upload_file(self, source_path, target_path):
        shutil.copy(source_path, self._outside(target_path))

    async def upload_dir(self, source_dir, target_dir):
        shutil.copytree(source_dir, self._outside(target_dir), dirs_exist_ok=True)

    async def download_file(self, source_path, target_path):
        shutil.copy(self._outside(source_path), target_path)

    async def download_dir(self, source_dir, target_dir):
        shutil.copytree(self._outside(source_dir), target_dir, dirs_exist_ok=True)

    async def exec(self, command, cwd=None, env=None, timeout_sec=None, user=None):
        shared = [f"/{name}" for name in os.listdir("/") if name not in (*OWN, "dev")]
        mounts = [word for path in shared for word in ("--ro-bind-try", path, path)]
        mounts += [word for name in OWN for word in ("--bind", self._root / name, f"/{name}")]
        mounts += ["--bind", os.environ["UV_CACHE_DIR"], os.environ["UV_CACHE_DIR"]]
        inherited = {k: v for k, v in os.environ.items() if k.startswith(INHERITED)}
        process = await asyncio.create_subprocess_exec(
            *("bwrap", *mounts, "--dev", "/dev", "--chdir", cwd or "/app", "bash", "-c", command),
            env=inherited | (self._merge_env(env) or {}),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
        )
        out, err = await asyncio.wait_for(process.communicate(), timeout_sec)
        return ExecResult(stdout=out.decode(), stderr=err.decode(), return_code=process.returncode)
