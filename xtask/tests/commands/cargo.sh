#!/bin/sh
# Stands in for `cargo build`: reports the programs beside it as built, or hangs while the file `hang` is there.
dir=${0%/*}
[ -e "$dir/hang" ] && /bin/sh -c 'while sleep 1; do :; done' "$dir/compiler"
for name in seaworthy-override seaworthy-provisioner webapp kubectl-seaworthy; do
    echo "{\"target\": {\"name\": \"$name\"}, \"executable\": \"$dir/$name\"}"
done
