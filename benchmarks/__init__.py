"""Speed, memory and quality measurements. Run each module with `python -m benchmarks.NAME`."""
