package ledger

import (
	"context"
	"errors"
	"fmt"
	"time"

	"cni-ledger/state"
)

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
	a, err := l.take(ctx, key.Name(), l.lockWait)
	if err != nil {
		return err
	}
	defer a.unlock()
	if !a.found.hasRecord() {
		return a.found.readErr
	}
	if verdict := l.observer().Judge(a.rec); verdict.MayLive() && !options.Live {
		return fmt.Errorf("%w (%s)", ErrAlive, verdict.Published().Reason)
	}
	if err = a.teardown(ctx, &reason{occasion: release, cause: "an operator released it"}); err != nil && options.Force {
		return a.drop("an operator forced it")
	}
	return err
}

// Disown drops the pins and records of a wrapped network's live attachments
// without any DEL, for when the runtime will send theirs straight to the plugins.
// What is dead stays, to be torn down. It returns how many it dropped.
func (l *Ledger) Disown(ctx context.Context, network string) (int, error) {
	// A tombstone must not answer for a pod that is added under its key while we are away.
	defer l.store.RemoveTombstones(network)
	return l.disownLive(ctx, "its network was unwrapped", func(name state.Name, rec *state.Record) bool {
		return name.InNetwork(network) && (rec == nil || !rec.Shimmed)
	})
}

// DisownShimmed is Disown for every attachment that came through shims.
func (l *Ledger) DisownShimmed(ctx context.Context) (int, error) {
	return l.disownLive(ctx, "the shims were taken out", func(_ state.Name, rec *state.Record) bool { return rec != nil && rec.Shimmed })
}

func (l *Ledger) disownLive(ctx context.Context, reason string, wanted func(state.Name, *state.Record) bool) (dropped int, failures error) {
	names, failures := l.store.NamesAndPins()
	observer := l.observer()
	for _, name := range names {
		if rec, _ := l.store.Read(name); !wanted(name, rec) {
			continue
		}
		a, err := l.take(ctx, name, l.lockWait)
		if err != nil {
			failures = errors.Join(failures, err)
			continue
		}
		observer.Census.Expire()
		switch {
		case !wanted(name, a.rec):
		case !a.found.hasRecord():
			err = a.unpin()
		case a.rec.State == state.Attached && observer.Judge(a.rec).MayLive():
			// Multus and CRI-O send DEL from a cached config that still names us,
			// and that DEL is then passed on.
			if err = a.disown(reason); err == nil {
				dropped++
			}
		}
		a.unlock()
		failures = errors.Join(failures, err)
	}
	return dropped, failures
}
