import argparse
import asyncio

from benchmarks import delays, requests, resources, tokens

TABLES = {"requests": requests, "tokens": tokens, "delays": delays, "resources": resources}


async def main(tables, words):
    for table in tables:
        print(f"\n| {' | '.join(table.COLUMNS)} |\n{'|---' * len(table.COLUMNS)}|")
        for name, measure in table.ROWS.items():
            if not words or any(word.lower() in name.lower() for word in words):
                print(f"| {' | '.join([name, *await measure()])} |", flush=True)


parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
parser.add_argument("--rows", nargs="+", metavar="WORD", help="only the rows whose names have one of these words")
arguments = parser.parse_args()
asyncio.run(main([TABLES[name] for name in arguments.tables], arguments.rows))
