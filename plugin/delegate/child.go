package delegate

import (
	"context"
	"errors"
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A child is a plugin's first process and its pipes.
//
// os/exec would spend three goroutines and a trial fork on it, and on a cold
// process each of them costs a thread or a wake-up. One poll loop does the same.
type child struct {
	pid    int
	status syscall.WaitStatus
	exited bool
	// ticking is set if events cannot tell us of the exit.
	ticking bool
	// fds holds stdin, stdout, stderr and a pidfd, each -1 once closed. There
	// is no pidfd before Linux 5.3.
	fds [4]int
	// events is an epoll set of fds. Waiting for it in Go's own poller, and not
	// in a system call, lets the runtime's monitor thread sleep too.
	events *os.File
	input  [][]byte
	output [3][]byte
}

const (
	stdin = iota
	stdout
	stderr
	pidfd
)

var awaited = [...]int16{stdin: unix.POLLOUT, stdout: unix.POLLIN, stderr: unix.POLLIN, pidfd: unix.POLLIN}

const (
	maxStderr = 32 << 10
	// pipeGrace is how long output may trail a delegate's exit. A helper that
	// it left running can keep the pipes open for good.
	pipeGrace = 500 * time.Millisecond
)

func spawn(binary string, env []string, input [][]byte) (*child, error) {
	c := &child{fds: [4]int{-1, -1, -1, -1}, input: slices.Clone(input)}
	set, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, err
	}
	_, _ = unix.FcntlInt(uintptr(set), unix.F_SETFL, unix.O_NONBLOCK)
	c.events = os.NewFile(uintptr(set), "delegate")
	var theirs []uintptr
	defer func() {
		for _, fd := range theirs {
			_ = unix.Close(int(fd))
		}
	}()
	for stream := stdin; stream <= stderr; stream++ {
		var ends [2]int
		if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
			c.close()
			return nil, err
		}
		if stream == stdin {
			slices.Reverse(ends[:])
		}
		c.fds[stream], theirs = ends[0], append(theirs, uintptr(ends[1]))
	}
	_, _ = unix.FcntlInt(uintptr(c.fds[stdin]), unix.F_SETFL, unix.O_NONBLOCK)
	// Most inputs fit the pipe. Then even a child that outlives us has all of it.
	c.feed()
	c.pid, err = syscall.ForkExec(binary, []string{binary}, &syscall.ProcAttr{
		Env: env, Files: theirs, Sys: &syscall.SysProcAttr{Setpgid: true, PidFD: &c.fds[pidfd]},
	})
	if err != nil {
		c.close()
		return nil, err
	}
	for stream, fd := range c.fds {
		if fd >= 0 && unix.EpollCtl(set, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: uint32(awaited[stream])}) != nil {
			c.ticking = true
		}
	}
	c.ticking = c.ticking || c.fds[pidfd] < 0
	return c, nil
}

// wait returns nil once the child has exited and its output is in, or else why it stopped waiting.
func (c *child) wait(ctx context.Context, deadline time.Time) error {
	defer context.AfterFunc(ctx, func() { _ = c.events.SetReadDeadline(time.Now()) })()
	for {
		drained := c.fds[stdout] < 0 && c.fds[stderr] < 0
		if !c.exited && c.reap() {
			deadline = time.Now().Add(pipeGrace)
		}
		switch late := !time.Now().Before(deadline); {
		case len(c.output[stdout]) > MaxOutput:
			return errTooMuchOutput
		case c.exited && (drained || late):
			return nil
		case late:
			return errTimedOut
		case !c.exited && ctx.Err() != nil:
			return context.Cause(ctx)
		case c.ticking && drained:
			c.poll(ctx, time.Now().Add(time.Millisecond))
		case c.ticking:
			c.poll(ctx, time.Now().Add(100*time.Millisecond))
		default:
			c.poll(ctx, deadline)
		}
	}
}

func (c *child) reap() bool {
	pid, _ := syscall.Wait4(c.pid, &c.status, syscall.WNOHANG, nil)
	if c.exited = pid == c.pid; c.exited {
		c.shut(pidfd)
	}
	return c.exited
}

func (c *child) poll(ctx context.Context, until time.Time) {
	var waiting [len(c.fds)]unix.PollFd
	for stream, fd := range c.fds {
		waiting[stream] = unix.PollFd{Fd: int32(fd), Events: awaited[stream]}
	}
	_ = c.events.SetReadDeadline(until)
	if events, err := c.events.SyscallConn(); err == nil {
		_ = events.Read(func(uintptr) bool {
			ready, _ := unix.Poll(waiting[:], 0)
			return ready != 0 || !c.exited && ctx.Err() != nil
		})
	}
	if waiting[stdin].Revents != 0 {
		c.feed()
	}
	for stream := stdout; stream <= stderr; stream++ {
		if waiting[stream].Revents != 0 {
			c.collect(stream)
		}
	}
}

func (c *child) feed() {
	const mostParts = 1024 // IOV_MAX
	for len(c.input) > 0 {
		written, err := unix.Writev(c.fds[stdin], c.input[:min(len(c.input), mostParts)])
		if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR) {
			return
		}
		if err != nil {
			break // The child does not want the rest.
		}
		for len(c.input) > 0 && written >= len(c.input[0]) {
			written, c.input = written-len(c.input[0]), c.input[1:]
		}
		if written > 0 {
			c.input[0] = c.input[0][written:]
		}
	}
	c.shut(stdin)
}

func (c *child) collect(stream int) {
	data := c.output[stream]
	data = slices.Grow(data, max(2048, len(data)/4))
	read, err := unix.Read(c.fds[stream], data[len(data):cap(data)])
	switch {
	case read > 0 && stream == stderr:
		c.output[stream] = data[:min(len(data)+read, maxStderr)]
	case read > 0:
		c.output[stream] = data[:len(data)+read]
	case !errors.Is(err, unix.EINTR):
		c.shut(stream)
	}
}

func (c *child) shut(stream int) {
	if c.fds[stream] >= 0 {
		_ = unix.Close(c.fds[stream])
		c.fds[stream] = -1
	}
}

func (c *child) close() {
	for stream := range c.fds {
		c.shut(stream)
	}
	_ = c.events.Close()
	if c.pid != 0 && !c.exited {
		// It is dying, or survives SIGKILL. The reaper must not gather zombies.
		go func() { _, _ = syscall.Wait4(c.pid, nil, 0, nil) }()
	}
}

func (c *child) succeeded() bool { return c.exited && c.status.Exited() && c.status.ExitStatus() == 0 }
