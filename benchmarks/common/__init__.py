"""The report, the timer, and the inputs that several benchmarks share."""
