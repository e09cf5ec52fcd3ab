"""The measurements in docs/benchmarks.md. Run them with `make benchmark`."""
