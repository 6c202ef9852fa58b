//! A real fleet on loopback, for the demo, the tests and the benchmark.
