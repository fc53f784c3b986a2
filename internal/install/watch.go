package install

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"syscall"
	"time"

	"github.com/fsnotify/fsnotify"
)

// watch repeats the install after each change in the node's directories, until it is told to stop.
func (in *installer) watch() error {
	// The fallback covers a directory that does not exist yet, and the target of a link.
	const debounce, fallback = 50 * time.Millisecond, 2 * time.Second
	status := statusFile(in.StatusFD)
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return fmt.Errorf("watch %s: %w", in.ConfDir, err)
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
				timer.Reset(debounce)
			}
		case <-timer.C:
			_ = watcher.Add(in.ConfDir)
			_ = watcher.Add(in.BinDir)
			last = in.restore(last, status)
			due = false
			timer.Reset(fallback)
		}
	}
}

// restore puts back what has gone, and reports the outcome if it differs from the last.
func (in *installer) restore(last string, status io.Writer) (outcome string) {
	in.rewrapped, in.gaveUp = false, false
	var err error
	// Another version of the binary is left alone: someone may have upgraded.
	if _, missing := os.Stat(in.binary()); errors.Is(missing, fs.ErrNotExist) {
		err = in.placeBinary()
	}
	if err == nil {
		outcome, err = in.step()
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
	return outcome
}

func statusFile(fd int) io.Writer {
	if fd <= 0 {
		return io.Discard
	}
	syscall.CloseOnExec(fd) // Its reader must see it end with us, and not with a reaper that we start.
	return os.NewFile(uintptr(fd), "status")
}

const maxReverts = 3

// reverts counts how often another program takes the ledger out of each file. A
// fight with it would have the runtime reload its network without end.
type reverts map[string]history

type history struct {
	isWrapped bool
	times     []time.Time
}

func (r reverts) wrapped(path string) { r[path] = history{true, r[path].times} }

func (r reverts) foundPlain(path string) {
	if r[path].isWrapped && !r.tooMany(path) {
		recent := slices.DeleteFunc(r[path].times, func(at time.Time) bool { return time.Since(at) > time.Minute })
		r[path] = history{false, append(recent, time.Now())}
	}
}

// tooMany stays true once it is.
func (r reverts) tooMany(path string) bool { return len(r[path].times) >= maxReverts }
