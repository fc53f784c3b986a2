package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"syscall"
	"time"

	"github.com/fsnotify/fsnotify"
)

// watch repeats step after each change in the node's directories, until it is told to stop.
func (in *installer) watch(step func() (string, error), status io.Writer) error {
	// The ticker covers a directory that does not exist yet, and the target of a link.
	const settle, fallback = 50 * time.Millisecond, 2 * time.Second
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return fmt.Errorf("watch %s: %w", in.confDir, err)
	}
	defer watcher.Close()
	debug.SetGCPercent(25) // It runs for good, on every node.
	timer := time.NewTimer(0)
	for last, due := "", true; ; {
		select {
		case <-ctx.Done():
			return nil
		case <-watcher.Errors:
		case <-watcher.Events:
			if !due {
				due = true
				timer.Reset(settle)
			}
		case <-timer.C:
			_, _ = watcher.Add(in.confDir), watcher.Add(in.binDir)
			outcome, err := "", in.restoreBinary()
			if err == nil {
				outcome, err = step()
			}
			if err != nil {
				outcome = "waiting: " + err.Error()
			}
			if outcome != last {
				in.report(outcome)
			}
			if err == nil && (outcome != last || in.rewrapped) {
				in.adoptRunning()
			}
			if outcome != last {
				_, _ = fmt.Fprintln(status, err == nil && !in.gaveUp)
			}
			last, due, in.rewrapped, in.gaveUp = outcome, false, false, false
			timer.Reset(fallback)
		}
	}
}

func statusFile(fd int) io.Writer {
	if fd <= 0 {
		return io.Discard
	}
	syscall.CloseOnExec(fd) // Its reader must see it end with us, and not with a reaper that we start.
	return os.NewFile(uintptr(fd), "status")
}

const maxReverts = 3

// reverts counts how often another program takes the ledger out of a file. A
// fight with it would have the runtime reload its network without end.
type reverts struct {
	isWrapped map[string]bool
	times     map[string][]time.Time
}

func (r *reverts) wrapped(path string) {
	if r.isWrapped == nil {
		r.isWrapped, r.times = map[string]bool{}, map[string][]time.Time{}
	}
	r.isWrapped[path] = true
}

// tooMany is told that the file is plain. Once true, it stays so.
func (r *reverts) tooMany(path string) bool {
	if r.isWrapped[path] && len(r.times[path]) < maxReverts {
		recent := slices.DeleteFunc(r.times[path], func(at time.Time) bool { return time.Since(at) > time.Minute })
		r.isWrapped[path], r.times[path] = false, append(recent, time.Now())
	}
	return len(r.times[path]) >= maxReverts
}
