package kernel

import (
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

// A Watch waits for a change of the mount table, or for the exit of a process that it follows.
// It lasts for the life of the process.
type Watch struct {
	mountTable int
	// exits is an epoll set of pidfds.
	exits int
}

// NewWatch starts a watch.
func NewWatch() (w Watch) {
	w.exits, _ = unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	w.mountTable, _ = unix.Open("/proc/self/mountinfo", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	return w
}

// Wait reports whether anything may have happened since it last returned, waiting up to limit for that.
func (w Watch) Wait(limit time.Duration) bool {
	if w.mountTable < 0 {
		return true
	}
	sources := []unix.PollFd{{Fd: int32(w.mountTable), Events: unix.POLLPRI}, {Fd: int32(w.exits), Events: unix.POLLIN}}
	ready, _ := unix.Poll(sources, int(limit.Milliseconds()))
	_, _ = unix.EpollWait(w.exits, make([]unix.EpollEvent, 64), 0)
	return ready > 0
}

// Follow watches the thread of a path from Census.Inhabited, until stop is called. It returns nil
// unless that is a process's first thread: any other may leave the namespace, or end, unseen.
func (w Watch) Follow(path string) (stop func()) {
	var pid, thread int
	if _, err := fmt.Sscanf(path, "/proc/%d/task/%d/", &pid, &thread); err != nil || pid != thread {
		return nil
	}
	pidfd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return nil
	}
	stop = func() { _ = unix.Close(pidfd) }
	once := &unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLONESHOT}
	if err := unix.EpollCtl(w.exits, unix.EPOLL_CTL_ADD, pidfd, once); err != nil {
		stop()
		return nil
	}
	return stop
}
