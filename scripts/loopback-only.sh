#!/usr/bin/env bash
# Runs a command in a network namespace that has only loopback, and ends all that it leaves behind.
set -euo pipefail
# SIOCSIFFLAGS with IFF_UP, so that no iproute2 is needed.
up='import fcntl, socket, struct
with socket.socket() as s: fcntl.ioctl(s, 0x8914, struct.pack("16sH22x", b"lo", 1))'
as_root=()
[ "$(id -u)" -eq 0 ] || as_root=(--map-root-user)
exec unshare "${as_root[@]}" --net --pid --mount-proc --kill-child \
  bash -c 'python3 -c "$0" && "$@"; exit' "$up" "$@"
