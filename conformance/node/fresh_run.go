package node

import (
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// FreshRun gives the node a new /run, as a boot does, so that every file so far is older than it.
// Only Scratch is carried over. The old one is covered, so remove its namespaces first.
func (n *Node) FreshRun() {
	n.T.Helper()
	began := time.Now()
	n.Await("the clock that stamps files has moved on", func() bool {
		var now unix.Timespec
		n.NoError(unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now))
		return now.Nano() > began.UnixNano()
	})
	scratch, err := os.Open(Scratch)
	n.NoError(err)
	defer scratch.Close()
	n.NoError(unix.Mount("tmpfs", "/run", "tmpfs", 0, "mode=755"))
	n.NoError(os.Mkdir("/run/netns", 0o755))
	n.NoError(os.Mkdir(Scratch, 0o755))
	n.NoError(unix.Mount(fmt.Sprintf("/proc/self/fd/%d", scratch.Fd()), Scratch, "", unix.MS_BIND|unix.MS_REC, ""))
}
