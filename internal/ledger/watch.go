package ledger

import (
	"fmt"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"cni-ledger/state"
	"cni-ledger/state/pin"
)

const (
	// settleTime lets one look serve a burst of changes.
	settleTime = 500 * time.Millisecond
	// operationsInterval is how soon an operation that mounts nothing is noticed.
	operationsInterval = 3 * time.Second
)

// A watch sleeps until a look at the ledger could find something new.
type watch struct {
	changes chan struct{}
	// exits is an epoll set of the witnesses' pidfds, or -1.
	exits     int
	witnesses map[state.Name]witness
}

// A witness is a process in a namespace that no mount names. While it runs, that is not abandoned.
type witness struct {
	path string
	// pidfd is -1 if no process would do.
	pidfd int
}

// newWatch starts a watch, for the life of the process.
func newWatch(store state.Store) *watch {
	w := &watch{changes: make(chan struct{}, 1)}
	w.exits, _ = unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	mountTable, _ := unix.Open("/proc/self/mountinfo", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	go w.run(mountTable, store.LockPath(""))
	return w
}

// run goes by the time of locksDir too, which every operation changes, even one that is then killed.
func (w *watch) run(mountTable int, locksDir string) {
	sources := []unix.PollFd{{Fd: int32(mountTable), Events: unix.POLLPRI}, {Fd: int32(w.exits), Events: unix.POLLIN}}
	var seen, now syscall.Stat_t
	for exited := make([]unix.EpollEvent, 64); ; {
		// With no table to wait on, anything may have changed.
		if mountTable >= 0 {
			ready, _ := unix.Poll(sources, int(operationsInterval.Milliseconds()))
			if _ = syscall.Stat(locksDir, &now); ready <= 0 && now.Mtim == seen.Mtim {
				continue
			}
		}
		time.Sleep(settleTime)
		// The look that follows covers all that has happened until now.
		_, _ = unix.Poll(sources, 0)
		_, _ = unix.EpollWait(w.exits, exited, 0)
		_ = syscall.Stat(locksDir, &seen)
		select {
		case w.changes <- struct{}{}:
		default:
		}
	}
}

// follow finds a witness for each plan that is Unwatched. One that is still there
// at the next look is no passing visitor, and its plan is then watched.
func (w *watch) follow(plans []Outcome, census *pin.Census) {
	earlier := w.witnesses
	w.witnesses = map[state.Name]witness{}
	var inhabited map[uint64]string
	for i, plan := range plans {
		if !plan.Unwatched {
			continue
		}
		id := plan.Record.Netns.ID
		if known, found := earlier[plan.Name]; found && (known.path == "" || pin.Holds(known.path, id)) {
			w.witnesses[plan.Name], plans[i].Unwatched = known, known.pidfd < 0
			delete(earlier, plan.Name)
			continue
		}
		if inhabited == nil {
			inhabited, _ = census.Inhabited()
		}
		w.witnesses[plan.Name] = w.newWitness(inhabited[id.Inode])
	}
	for _, gone := range earlier {
		if gone.pidfd >= 0 {
			_ = unix.Close(gone.pidfd)
		}
	}
}

// newWitness takes only a process's first thread: any other may leave the namespace, or end, unseen.
func (w *watch) newWitness(path string) witness {
	var pid, thread int
	if _, err := fmt.Sscanf(path, "/proc/%d/task/%d/", &pid, &thread); err != nil || pid != thread {
		return witness{path, -1}
	}
	pidfd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return witness{path, -1}
	}
	if unix.EpollCtl(w.exits, unix.EPOLL_CTL_ADD, pidfd, &unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLONESHOT}) != nil {
		_ = unix.Close(pidfd)
		return witness{path, -1}
	}
	return witness{path, pidfd}
}
