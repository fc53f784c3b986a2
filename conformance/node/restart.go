package node

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// Contain makes the node one that can Restart: it gives the calling goroutine,
// and each process that it starts, a new host network namespace. Other
// goroutines and PID 1 stay behind, so that nothing else holds that namespace.
func (n *Node) Contain() {
	n.T.Helper()
	// It is never unlocked, so the thread ends with the test.
	runtime.LockOSThread()
	n.NoError(unix.Unshare(unix.CLONE_NEWNET))
	n.Sh("ip link set lo up")
}

// Restart is the Reboot of a node that is a container, as kind's are. The boot
// ID stays, and links and rules go with the host's network namespace. It is for
// the goroutine that has called Contain.
func (n *Node) Restart() {
	n.T.Helper()
	n.NotEqual(Pod{Netns: "/proc/1/ns/net"}.Inode(), Pod{Netns: "/proc/thread-self/ns/net"}.Inode(), "not contained")
	n.powerOff(false)
	n.Contain()
	n.remakeDevices()
}
