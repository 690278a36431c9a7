"""The measurements behind docs/performance.md. Each runs as `python -m benchmarks.NAME`."""
