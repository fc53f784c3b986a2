package ledger

import (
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

	err = cnierr.IO(pin.Create(entry.netns, a.rec.Pin))
	if err == nil {
		err = entry.predecessors.claim(ctx, a)
	}
	for position := 0; err == nil && position < len(a.rec.Steps); position++ {
		if err = a.addDelegate(ctx, position, r.Netns, entry.netns); err == nil {
			// Its result may show an address that a dead pod had.
			err = entry.predecessors.claim(ctx, a)
		}
	}
	if err == nil {
		err = a.commit(ctx)
	}
	if err == nil {
		err = r.answer(a.rec, deliver)
	}
	if err != nil {
		return a.rollBack(err)
	}
	return nil
}

// addDelegate gives the delegate the runtime's own path and not the pin:
// plugins remember it, report it in their result and pass it to daemons.
func (a *attachment) addDelegate(ctx context.Context, position int, path string, netns *pin.Namespace) error {
	chain := &a.rec.Chain
	d := chain.Delegates[position]
	previous, err := netconf.InVersionOf(chain, d, a.rec.Result)
	if err != nil {
		return fmt.Errorf("%s: prevResult: %w", netconf.Describe(position, d), err)
	}
	c := call{verb: "ADD", position: position, netns: path}
	if previous != nil {
		c.extra = state.Object{"prevResult": previous}
	}

	a.rec.BeginAdd(position, !claims.Allocating(a.rec))
	began := time.Now()
	var result json.RawMessage
	if err = a.beginCall(state.CallInfo{}); err == nil {
		result, err = a.runCall(ctx, c)
	} else {
		a.endCall()
		err = notStarted(cnierr.IO(err))
	}
	if err == nil {
		result, err = delegate.ConvertResult(result, netconf.VersionOf(chain, d), netconf.ChainVersion(chain))
		err = netconf.Redact(err, d.Config)
	}
	a.rec.EndAdd(position, result, time.Since(began), !errors.Is(err, delegate.ErrNotStarted), err)
	link, linkErr := netns.LinkIndex(a.rec.IfName)
	a.rec.NoteLink(position, link)
	if err != nil {
		return fmt.Errorf("%s failed ADD: %w", netconf.Describe(position, d), err)
	}
	return linkErr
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
