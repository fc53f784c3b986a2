package cli

import (
	"fmt"

	"cni-ledger/internal/netconf"
	"cni-ledger/internal/runtimes"
)

// With leastDaemonMemory, Multus's daemon survives as many pods at once with the
// ledger as its stock 50 MiB do without. docs/performance.md has the figures.
const (
	leastDaemonMemory = 96 << 20
	raiseDaemonMemory = "raise it to 128Mi, or to 20Mi and 4Mi for each pod that may start at once"
)

// crampedDaemon says so if the daemon that runs the plugins has too little memory to run the ledger too.
func (n *node) crampedDaemon() (finding string) {
	entry, _ := n.multus()
	daemon := netconf.TraitsOf(entry.Type).Daemon
	if daemon == "" {
		return ""
	}
	limit := runtimes.MemoryLimit("", daemon)
	if limit == 0 || limit >= leastDaemonMemory {
		return ""
	}
	return fmt.Sprintf("%s runs every plugin within a memory limit of %d MiB, so with the ledger fewer pods at once get it killed", daemon, limit>>20)
}
