#!/bin/sh
# Stands in for a test binary. A test that runs leaves the file NAME.ran.
case "$*" in
*--list*--ignored) echo "ignored: test" ;;
*--list*) for name in first fails ignored last; do echo "$name: test"; done ;;
*"--exact fails") echo "left is not right"; exit 101 ;;
*) touch "$3.ran"; echo "all is well" ;;
esac
