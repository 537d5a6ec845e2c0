"""`make bench` runs every benchmark, and `make bench BENCH="wide small"` those named."""

from __future__ import annotations

import argparse
import shutil
import tempfile
from pathlib import Path

from benchmarks import backfill, exports, history, reading, receiving, refusals, scaling, watching

BENCHMARKS = {
    it.__name__: it
    for module in (reading, exports, scaling, refusals, history, watching, receiving, backfill)
    for it in module.ALL
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    names = parser.parse_args().names or list(BENCHMARKS)
    if unknown := set(names) - BENCHMARKS.keys():
        parser.error(f"no benchmark is called {', '.join(sorted(unknown))}")
    if missing := [program for program in ("rg", "gzip", "zstd") if not shutil.which(program)]:
        parser.error(f"the peers {', '.join(missing)} are not installed")
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            for result in BENCHMARKS[name](Path(folder)):
                print(f"{name:11} {result}", flush=True)


# Dask's workers import this module again.
if __name__ == "__main__":
    main()
