#!/bin/sh
# Prints Cargo.lock without the crates that only tests and build scripts use. Usage: shipped-crates.sh <package>...
set -eu
for package; do
    shift
    set -- "$@" --package "$package"
done
shipped=$(cargo tree --locked --target all --edges normal --prefix none "$@")
printf '%s\n' "$shipped" | awk '
    NR == FNR { shipped["\"" $1 "\" \"" substr($2, 2) "\""]; next }
    $1 != "[[package]]" || ($4 " " $7) in shipped { print $0 "\n" }
' - RS= Cargo.lock
