#!/bin/sh
# dpkg says "remove" and rpm "0" when the package goes for good. An upgrade keeps the units.
set -e
case $1 in remove | 0) ;; *) exit 0 ;; esac
command -v systemctl >/dev/null || exit 0
units="cni-ledger-agent.service cni-ledger-gc.timer cni-ledger-metrics.timer"
# shellcheck disable=SC2086 # A list of words.
{
	[ ! -d /run/systemd/system ] || systemctl stop $units || true
	systemctl --no-reload --quiet disable $units || true
}
