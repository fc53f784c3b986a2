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
	"os"
	"path/filepath"
	"slices"
	"strings"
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
)

var (
	// ErrNotStarted marks a call whose process never existed.
	ErrNotStarted = errors.New("could not be started")
	// ErrStillRunning marks a call whose processes could not be ended.
	ErrStillRunning = errors.New("its processes are still running")

	errTimedOut      = errors.New("timed out")
	errTooMuchOutput = errors.New("printed more than the limit of 4 MiB")
)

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
	deadline := time.Now().Add(c.Timeout)
	plugin, err := c.start(ctx)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNotStarted, err)
	}
	defer plugin.close()
	trace := traceOf(c.Token, plugin.pid)
	if c.Started != nil {
		c.Started(trace)
	}

	if cause := plugin.wait(ctx, deadline); cause != nil {
		grace := overdue
		if errors.Is(cause, errTooMuchOutput) {
			grace = Grace{}
		} else if errors.Is(cause, errTimedOut) {
			cause = fmt.Errorf("%w after %s", cause, c.Timeout)
		}
		if err := trace.End(grace); err != nil {
			return nil, fmt.Errorf("%w, and %w", cause, err)
		}
		if !plugin.exited {
			_ = syscall.Kill(plugin.pid, syscall.SIGKILL) // In case /proc hid it from us.
		}
		// It may have finished within its grace.
		if plugin.wait(context.Background(), time.Now().Add(pipeGrace)) != nil || !plugin.succeeded() {
			return nil, cause
		}
	}
	if !plugin.succeeded() {
		return nil, failure(plugin, trace)
	}
	_, _ = c.Stderr.Write(plugin.output[stderr])
	return plugin.output[stdout], nil
}

func (c Call) start(ctx context.Context) (*child, error) {
	env := environment(append(slices.Clip(c.Env), markFor(c.Token)))
	for try := 0; ; try++ {
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		plugin, err := spawn(c.Binary, env, c.Stdin)
		if err == nil {
			return plugin, nil
		}
		if !errors.Is(err, syscall.ETXTBSY) || try == busyRetries {
			return nil, fmt.Errorf("%s: %w", c.Binary, err)
		}
		time.Sleep(busyRetry)
	}
}

// environment returns our own, with some variables replaced.
func environment(replacements []string) []string {
	return append(slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name := variable[:strings.IndexByte(variable, '=')+1]
		return slices.ContainsFunc(replacements, func(replacement string) bool { return strings.HasPrefix(replacement, name) })
	}), replacements...)
}

// failure explains a bad exit. Without a CNI error on stdout the plugin did
// not return but crashed, and may have left a child that is about to allocate.
func failure(plugin *child, trace Trace) error {
	reported := new(types.Error)
	if json.Unmarshal(plugin.output[stdout], reported) == nil && (reported.Msg != "" || reported.Code != 0) {
		return reported
	}
	err := fmt.Errorf("ended without a CNI error (exit status %d)", plugin.status.ExitStatus())
	if plugin.status.Signaled() {
		err = fmt.Errorf("crashed (%s)", plugin.status.Signal())
	}
	if said := bytes.TrimSpace(plugin.output[stderr]); len(said) > 0 {
		err = fmt.Errorf("%w: %.512s", err, said)
	}
	if endErr := trace.End(overdue); endErr != nil {
		return fmt.Errorf("%w, and %w", err, endErr)
	}
	return err
}
