#!/bin/sh
# Cargo runs this in rustc's place for our own crates only, so libFuzzer is guided by our code and
# no dependency is built again.
exec "$@" -C passes=sancov-module -C llvm-args=-sanitizer-coverage-level=4 \
    -C llvm-args=-sanitizer-coverage-inline-8bit-counters -C llvm-args=-sanitizer-coverage-pc-table \
    -C llvm-args=-sanitizer-coverage-trace-compares -C debug-assertions -C overflow-checks -C opt-level=1
