// Package delegate makes one call of one inner plugin.
//
// It stands in for libcni's invoke package, which ends only the direct child at
// a deadline, reads output without limit, waits for every descendant that keeps
// stdout open, and links an HTTP stack into each pod start.
package delegate

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/containernetworking/cni/pkg/types"
)

// MaxOutput is the most that a delegate may print.
const MaxOutput = 4 << 20

const (
	// busyRetry is the pause while someone is still writing the binary.
	busyRetry   = 100 * time.Millisecond
	busyRetries = 50

	maxStderr = 32 << 10
	// pipeGrace is how long output may trail a delegate's exit. A helper that
	// it left running can keep the pipes open for good.
	pipeGrace = 500 * time.Millisecond
)

var (
	// ErrNotStarted marks a call whose process never existed.
	ErrNotStarted = errors.New("could not be started")
	// ErrStillRunning marks a call whose processes could not be ended.
	ErrStillRunning = errors.New("its processes are still running")

	errTooMuchOutput = errors.New("printed more than the limit of 4 MiB")
)

// A timeoutError is a context.DeadlineExceeded that names the limit.
type timeoutError time.Duration

func (e timeoutError) Error() string        { return "timed out after " + time.Duration(e).String() }
func (e timeoutError) Is(target error) bool { return target == context.DeadlineExceeded }

// Find returns the path of the plugin in the first directory of cniPath that has it.
func Find(plugin, cniPath string) (string, error) {
	if filepath.Base(plugin) != plugin {
		return "", fmt.Errorf("%q is not a plugin name", plugin)
	}
	for _, dir := range filepath.SplitList(cniPath) {
		path := filepath.Join(dir, plugin)
		if info, err := os.Stat(path); dir != "" && err == nil && info.Mode().IsRegular() {
			return filepath.Abs(path)
		}
	}
	return "", fmt.Errorf("no binary %q in CNI_PATH %q; install it there", plugin, cniPath)
}

// A Call is one run of a plugin.
type Call struct {
	Binary string
	// Env overrides variables of our own environment.
	Env []string
	// Stdin is the input, in parts.
	Stdin   [][]byte
	Stderr  io.Writer
	Timeout time.Duration
	// Token marks the call's processes; see NewToken.
	Token string
	// Started, if set, is told how to find the processes once they exist.
	Started func(Trace)
}

// Run returns what the plugin printed. If the plugin does not return by itself,
// Run ends its processes first. A plugin's own error is a *types.Error.
func (c Call) Run(ctx context.Context) ([]byte, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, c.Timeout, timeoutError(c.Timeout))
	defer cancel()
	ctx, interrupt := context.WithCancelCause(ctx)
	defer interrupt(nil)
	stdout := &boundedBuffer{limit: MaxOutput, overflow: func() { interrupt(errTooMuchOutput) }}
	stderr := &boundedBuffer{limit: maxStderr, overflow: func() {}}
	cmd, err := c.start(ctx, stdout, stderr)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNotStarted, err)
	}
	// The time limit must not depend on /proc, which can be slow to read.
	kill := func() { _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	killIfOverLimit := sync.OnceFunc(func() {
		if errors.Is(ctx.Err(), context.DeadlineExceeded) || errors.Is(context.Cause(ctx), errTooMuchOutput) {
			kill()
		}
	})
	defer context.AfterFunc(ctx, killIfOverLimit)()
	trace := traceOf(c.Token, cmd.Process.Pid)
	if c.Started != nil {
		c.Started(trace)
	}
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait() // ProcessState says how it ended.
		close(exited)
	}()

	select {
	case <-exited:
	case <-ctx.Done():
	}
	interrupted := context.Cause(ctx)
	if interrupted != nil {
		killIfOverLimit()
		defer time.AfterFunc(overdue.Total, kill).Stop()
		if err := trace.End(overdue); err != nil {
			return nil, fmt.Errorf("%w, and %w", interrupted, err)
		}
		<-exited
	}
	_, _ = c.Stderr.Write(stderr.data)
	switch {
	case errors.Is(context.Cause(ctx), errTooMuchOutput):
		return nil, errTooMuchOutput
	case cmd.ProcessState.Success(): // Perhaps within its grace.
		return stdout.data, nil
	case interrupted != nil:
		return nil, interrupted
	}
	return nil, failure(cmd.ProcessState, stdout.data, stderr.data, trace)
}

func (c Call) start(ctx context.Context, stdout, stderr io.Writer) (*exec.Cmd, error) {
	for try := 0; ctx.Err() == nil; try++ {
		cmd := exec.Command(c.Binary)
		cmd.Env = slices.Concat(os.Environ(), c.Env, []string{markFor(c.Token)})
		cmd.Stdin, cmd.Stdout, cmd.Stderr = new(net.Buffers(slices.Clone(c.Stdin))), stdout, stderr
		cmd.SysProcAttr, cmd.WaitDelay = &syscall.SysProcAttr{Setpgid: true}, pipeGrace
		if err := cmd.Start(); !errors.Is(err, syscall.ETXTBSY) || try == busyRetries {
			return cmd, err
		}
		time.Sleep(busyRetry)
	}
	return nil, context.Cause(ctx)
}

// A boundedBuffer discards what exceeds its limit.
type boundedBuffer struct {
	data     []byte
	limit    int
	overflow func()
}

func (b *boundedBuffer) Write(p []byte) (int, error) {
	room := b.limit - len(b.data)
	if len(p) > room {
		b.overflow()
	}
	b.data = append(b.data, p[:min(len(p), room)]...)
	return len(p), nil
}

// failure explains a bad exit. Without a CNI error on stdout the plugin did
// not return but crashed, and may have left a child that is about to allocate.
func failure(exit *os.ProcessState, stdout, stderr []byte, trace Trace) error {
	reported := new(types.Error)
	if json.Unmarshal(stdout, reported) == nil && (reported.Msg != "" || reported.Code != 0) {
		return reported
	}
	err := fmt.Errorf("ended without a CNI error (%s)", exit)
	if status := exit.Sys().(syscall.WaitStatus); status.Signaled() {
		err = fmt.Errorf("crashed (%s)", status.Signal())
	}
	if said := bytes.TrimSpace(stderr); len(said) > 0 {
		err = fmt.Errorf("%w: %.512s", err, said)
	}
	if endErr := trace.End(overdue); endErr != nil {
		return fmt.Errorf("%w, and %w", err, endErr)
	}
	return err
}
