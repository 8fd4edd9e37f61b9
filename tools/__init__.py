"""Scripts for maintainers that are no benchmarks."""
