"""The relay beside a bare mitmdump. Run `python -m benchmarks`; docs/performance.md has the method."""
