#!/bin/sh
set -e
[ ! -d /run/systemd/system ] || systemctl daemon-reload || true
