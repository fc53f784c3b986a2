package plugin

import (
	"context"
	"errors"
	"fmt"
	"time"

	"cni-ledger/state"
	"cni-ledger/state/pin"
)

// operatorWait is how long a command waits for an operation in progress.
const operatorWait = 30 * time.Second

// ErrAlive is Release's refusal to tear down what may be a live pod.
var ErrAlive = errors.New("it may belong to a live pod")

// ReleaseOptions say how far Release may go.
type ReleaseOptions struct {
	// Live allows tearing down an attachment that is alive.
	Live bool
	// Force drops pin and record even if a DEL fails.
	Force bool
}

// Release tears an attachment down now.
func (l *Ledger) Release(ctx context.Context, key state.Key, options ReleaseOptions) (err error) {
	event := state.Event{Time: time.Now(), Op: "release", Key: key}
	defer func() { l.store.Log(event.Finish(err)) }()
	wait, cancel := context.WithTimeout(ctx, operatorWait)
	defer cancel()
	a, err := l.take(wait, key.Name())
	if err != nil {
		return err
	}
	defer a.release()
	if a.rec == nil {
		return a.unreadable
	}
	if verdict := l.judge(a.rec, new(pin.Census)); verdict.Fate == Alive && !options.Live {
		return fmt.Errorf("%w (%s)", ErrAlive, verdict.Reason)
	}
	if err = a.teardown(ctx, "an operator released it"); err != nil && options.Force {
		return a.abandon("an operator forced it")
	}
	return err
}

// Disown drops the pins and records of a network's live attachments without any
// DEL, for when the runtime will send theirs straight to the plugins. What is
// dead stays, to be torn down. It returns how many it dropped.
func (l *Ledger) Disown(ctx context.Context, network string) (dropped int, failures error) {
	names, failures := l.allNames()
	var census pin.Census
	for _, name := range names {
		if !name.InNetwork(network) {
			continue
		}
		wait, cancel := context.WithTimeout(ctx, operatorWait)
		a, err := l.take(wait, name)
		cancel()
		if err != nil {
			failures = errors.Join(failures, err)
			continue
		}
		census.Expire()
		switch {
		case a.rec == nil:
			err = pin.Remove(l.store.PinPath(name))
		case a.rec.State == state.Attached && l.judge(a.rec, &census).Fate == Alive:
			// No tombstone: Multus and CRI-O send DEL from a cached config that
			// still names us, and that DEL must be passed on.
			event := state.Event{Time: time.Now(), Op: "disown", Key: a.rec.Key}
			if err = a.forget(state.NoTombstone); err == nil {
				dropped++
			}
			l.store.Log(event.Finish(err))
		}
		a.release()
		failures = errors.Join(failures, err)
	}
	// The same keys may be added without us, and we may be wrapped around them again.
	l.store.UnburyNetwork(network)
	return dropped, failures
}
