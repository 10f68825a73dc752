#!/usr/bin/env bash
# Runs the python3 that is first on PATH. With none, it exits with 77, which CTest reports as skipped.

if ! command -v python3 >/dev/null; then
  echo "Skipped: there is no python3"
  exit 77
fi
exec python3 -B "$@"
