package ledger

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"cni-ledger/internal/claims"
	"cni-ledger/internal/cnierr"
	"cni-ledger/internal/netconf"
	"cni-ledger/plugin/delegate"
	"cni-ledger/state"
	"cni-ledger/state/pin"
)

// Add is the transaction: it hands a result to deliver, or leaves nothing behind.
func (r *Request) Add(ctx context.Context, deliver func(json.RawMessage) error) error {
	if r.isShim() && r.Config.PrevResult != nil {
		if err := r.addStep(ctx, deliver); !errors.Is(err, errFirstStep) {
			return err
		}
	}
	entry, err := r.admit(ctx)
	if err != nil {
		return err
	}
	defer entry.close()
	a := entry.attachment
	if entry.repeated {
		return r.answer(a.rec, deliver)
	}

	a.rec = entry.rec
	if err := a.store(true); err != nil {
		return r.refuse(a, cnierr.IO(err))
	}
	r.ensureReaper(a.rec)
	r.removeTombstones()

	if err = cnierr.IO(r.pin(entry.netns, a.rec)); err == nil {
		err = r.addFrom(ctx, entry, 0, deliver)
	}
	if err != nil {
		return a.rollBack(err)
	}
	return nil
}

// addFrom runs the delegates from a position on, commits, and delivers the result.
func (r *Request) addFrom(ctx context.Context, entry *admission, first int, deliver func(json.RawMessage) error) error {
	a := entry.attachment
	var output []byte
	err := entry.predecessors.claim(ctx, a)
	for position := first; err == nil && position < len(a.rec.Steps); position++ {
		// The delegate gets the runtime's own path and not the pin: plugins
		// remember it, report it in their result and pass it to daemons.
		c := call{verb: "ADD", position: position, netns: r.Netns, input: r.Config.ShimInput}
		if output, err = a.addDelegate(ctx, c, entry.netns); err == nil {
			// Its result may show an address that a dead pod had.
			err = entry.predecessors.claim(ctx, a)
		}
	}
	if err != nil {
		return err
	}
	if r.isShim() {
		a.rec.Delayed = settleLimit - entry.predecessors.left
	}
	if err := a.commit(ctx); err != nil {
		return err
	}
	if r.isShim() {
		return printed(deliver(bytes.TrimSuffix(output, []byte("\n"))))
	}
	return r.answer(a.rec, deliver)
}

// addDelegate returns what the delegate printed.
func (a *attachment) addDelegate(ctx context.Context, c call, netns *pin.Namespace) (output []byte, err error) {
	chain, position := &a.rec.Chain, c.position
	d := chain.Delegates[position]
	previous, err := netconf.InVersionOf(chain, d, a.rec.Result)
	if err != nil {
		return nil, fmt.Errorf("%s: prevResult: %w", netconf.Describe(position, d), err)
	}
	if previous != nil {
		c.extra = state.Object{"prevResult": previous}
	}

	a.rec.BeginAdd(position, !claims.Allocating(a.rec))
	began := time.Now()
	var result json.RawMessage
	if err = a.beginCall(state.CallInfo{}); err == nil {
		output, err = a.runCall(ctx, c)
	} else {
		a.endCall()
		err = notStarted(cnierr.IO(err))
	}
	if err == nil {
		result, err = delegate.ConvertResult(output, netconf.VersionOf(chain, d), netconf.ChainVersion(chain))
		err = netconf.Redact(err, d.Config)
	}
	a.rec.EndAdd(position, result, time.Since(began), !errors.Is(err, delegate.ErrNotStarted), err)
	link, linkErr := netns.LinkIndex(a.rec.IfName)
	a.rec.NoteLink(position, link)
	if err != nil {
		return nil, fmt.Errorf("%s failed ADD: %w", netconf.Describe(position, d), err)
	}
	return output, linkErr
}

// commit must be on disk before the caller hears of success, or the reaper
// would take a live pod for an interrupted ADD.
func (a *attachment) commit(ctx context.Context) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	a.rec.Commit()
	a.publish()
	return cnierr.IO(a.save())
}

func (r *Request) answer(rec *state.Record, deliver func(json.RawMessage) error) error {
	result, err := netconf.InVersionOf(&rec.Chain, state.Delegate{CNIVersion: r.Config.Version()}, rec.Result)
	if err == nil {
		err = deliver(result)
	}
	return printed(err)
}

func printed(err error) error {
	if err != nil {
		return cnierr.IO(fmt.Errorf("print the result: %w", err))
	}
	return nil
}

// rollBack gets fresh time, whatever ended the ADD.
func (a *attachment) rollBack(cause error) error {
	a.ledger.store.Count(state.Counters{Rollbacks: 1})
	if err := a.teardown(context.Background(), &reason{occasion: rollback, cause: "ADD failed: " + cause.Error()}); err != nil {
		// Only cause is wrapped, so that its CNI code is the one reported.
		return fmt.Errorf("%w; the rollback of %s did not finish and will be retried: %s", cause, a.rec.Key, err.Error())
	}
	return fmt.Errorf("%w; %s was rolled back", cause, a.rec.Key)
}
