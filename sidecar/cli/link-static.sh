#!/bin/sh
# Cargo runs this in rustc's place, to link the CLI statically. RUSTFLAGS would build every dependency again, and
# `cargo rustc` most of them, since it resolves their features for one package alone.
set -eu
if [ "${CARGO_BIN_NAME:-}" = spokegate ]; then
    if ! getconf GNU_LIBC_VERSION | awk -F '[ .]' '{ new = $2 > 2 || $3 >= 34 } END { exit !new }'; then
        echo "The static CLI needs glibc 2.34 or later, which has DNS built in." >&2
        exit 1
    fi
    set -- "$@" -C target-feature=+crt-static
fi
exec "$@"
