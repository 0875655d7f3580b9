import argparse
import asyncio
import tempfile
from pathlib import Path

from benchmarks.traffic import Upstream
from benchmarks.workloads import WORKLOADS


async def main(names):
    print("| Work | Measured | Target |\n| --- | --- | --- |")
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            async with Upstream() as upstream:
                async for row in WORKLOADS[name](Path(folder), upstream):
                    print(f"| {' | '.join(row)} |", flush=True)


parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
asyncio.run(main(parser.parse_args().only))
