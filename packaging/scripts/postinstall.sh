#!/bin/sh
# An agent that runs installs the new binary when it starts again. One that is off stays off.
set -e
[ -d /run/systemd/system ] || exit 0
systemctl daemon-reload || true
systemctl try-restart cni-ledger-agent.service || true
