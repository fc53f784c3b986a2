package plugin

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"cni-ledger/plugin/delegate"
	"cni-ledger/state"
	"cni-ledger/state/pin"
)

// add is the transaction: it hands the caller a result, or leaves nothing behind.
func (r *request) add() error {
	// Catching SIGPIPE turns a closed stdout into an error that we can act on.
	ctx, _ := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGPIPE)

	entry, err := r.admit(ctx)
	if err != nil {
		return err
	}
	defer entry.release()
	a := entry.attachment
	if entry.repeated {
		return r.deliver(ctx, a.rec)
	}

	rec := r.newRecord(entry.netns.ID, state.Adding, state.Pending)
	if a.file, err = r.store.Create(rec, true); err != nil {
		return r.refuse(a, ioFailure(err))
	}
	a.rec = rec
	r.watch(rec)
	r.store.Unbury(r.name, state.Finished)
	r.store.Unbury(r.name, state.Occupied)

	err = ioFailure(pin.Create(entry.netns, rec.Pin))
	for position := 0; err == nil && position < len(rec.Steps); position++ {
		err = a.addDelegate(ctx, position, r.args.Netns)
	}
	if err == nil {
		err = a.commit(ctx, entry.netns)
	}
	if err == nil {
		err = r.deliver(ctx, rec)
	}
	if err != nil {
		return a.rollBack(err)
	}
	return nil
}

// addDelegate gives the delegate the runtime's own path and not the pin:
// plugins remember it, report it in their result and pass it to daemons.
func (a *attachment) addDelegate(ctx context.Context, position int, netns string) error {
	chain, step := &a.rec.Chain, &a.rec.Steps[position]
	d := chain.Delegates[position]
	previous, err := inVersionOf(chain, d, a.rec.Result)
	if err != nil {
		return fmt.Errorf("%s: prevResult: %w", describe(position, d), err)
	}
	c := call{verb: "ADD", position: position, netns: netns}
	if previous != nil {
		c.extra = state.Object{"prevResult": previous}
	}

	step.Stage = state.Started
	began := time.Now()
	result, err := a.invoke(ctx, c)
	step.AddTook = time.Since(began)
	if err == nil {
		result, err = delegate.ConvertResult(result, versionOf(chain, d), chainVersion(chain))
		err = redact(err, d.Config)
	}
	if err != nil {
		step.AddFailed, step.Error = true, state.ErrorText(err)
		if errors.Is(err, delegate.ErrNotStarted) {
			step.Stage = state.Pending
		}
		return fmt.Errorf("%s failed ADD: %w", describe(position, d), err)
	}
	step.Stage, a.rec.Result = state.Added, result
	return nil
}

// commit must be on disk before the caller hears of success, or the reaper
// would take a live pod for an interrupted ADD.
func (a *attachment) commit(ctx context.Context, netns *pin.Namespace) (err error) {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if a.rec.Link, err = netns.LinkIndex(a.rec.IfName); err != nil {
		return err
	}
	a.rec.State = state.Attached
	return ioFailure(a.save())
}

func (r *request) deliver(ctx context.Context, rec *state.Record) error {
	result, err := inVersionOf(&rec.Chain, state.Delegate{CNIVersion: r.config.version()}, rec.Result)
	if err == nil {
		ctx, cancel := context.WithTimeoutCause(ctx, r.config.timeout, errUnread)
		defer cancel()
		err = write(ctx, os.Stdout, append(result, '\n'))
	}
	if err != nil {
		return ioFailure(fmt.Errorf("print the result: %w", err))
	}
	return nil
}

// rollBack gets fresh time, whatever ended the ADD.
func (a *attachment) rollBack(cause error) error {
	key := a.rec.Key
	a.store.Count(state.Counters{Rollbacks: 1})
	if err := a.teardown(context.Background(), "ADD failed: "+cause.Error()); err != nil {
		// Only cause is wrapped, so that its CNI code is the one reported.
		return fmt.Errorf("%w; the rollback of %s did not finish and will be retried: %s", cause, key, err.Error())
	}
	return fmt.Errorf("%w; %s was rolled back", cause, key)
}
