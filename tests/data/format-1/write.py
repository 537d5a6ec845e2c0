"""Wrote `written.tar.gz`: logs, and the store and the checkpoint that commit 63ca07a made of them.

Run it with that commit's `ddptrace` and `tests` on the path. It must not be run with a later one.
"""

import json
import os
import shutil
import subprocess
import tarfile
from pathlib import Path

import ddptrace
from live import Live
from logs import STEP, A, calls, job, write
from stores import contents
from torch_logs import DONE, OOM, steps, timeouts, traceback

ROOT = Path("/tmp/ddptrace-format-1")
SECRET = "Zq7" * 12
SITE = """[[signature]]
id = 'quota'
anchor = 'rror'
pattern = 'quota error'
example = 'quota error'
role = 'cause'
cause = 'host_oom'"""

archive = Path(__file__).resolve().with_name("written.tar.gz")
shutil.rmtree(ROOT, ignore_errors=True)
ROOT.mkdir()
os.chdir(ROOT)
os.umask(0o022)

for rank in range(3):
    odd = calls([[A], [("AllReduce", 7)], [A]])
    own = [it for it in [*job(*[STEP * 4] * 3, comm_id=1), *odd] if f":{100 + rank}:" in it]
    write(f"done/slurm-1.rank{rank}.out", own, timeouts([rank], 13))
write("done/slurm-2.out", job(STEP, STEP, comm_id=2), steps(3), traceback(1, OOM))
write("done/slurm-3.out", traceback(0, f"ValueError: Invalid token: {SECRET}"))
ddptrace.ingest("done", "store")
ddptrace.ingest(write("done/slurm-2.out", job(STEP, STEP, comm_id=22), DONE), "store")
ddptrace.ingest(write("site/slurm-4.out", "quota error"), "store", signatures=write("site.toml", SITE))
ddptrace.ingest(write("east/run.log", job(STEP, STEP, comm_id=5)), "store", job="named", cluster="east")
piped = "\n".join([*job(STEP, STEP, comm_id=6), *traceback(0), ""])
Path("piped.txt").write_text(piped)
subprocess.run(["ddptrace", "ingest", "-", "--store=store"], input=piped, text=True, check=True)

live = Live()
live.poll()
live.write("slurm-7.out", f"export HF_TOKEN={SECRET}", job(STEP, STEP, comm_id=7), traceback(1, OOM))
live.write("slurm-8.out", job(STEP, STEP, comm_id=8))
assert live.settle()("incidents_total") == 1
live.collector.close()

Path("rows.json").write_text(json.dumps(contents(ddptrace.open("store")), default=str))
with tarfile.open(archive, "w:gz") as packed:
    for path in sorted(Path().iterdir()):
        packed.add(path)
