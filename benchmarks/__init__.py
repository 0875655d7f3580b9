"""The relay beside a bare mitmproxy and a peer. Run `python -m benchmarks`; docs/performance.md has the method."""
