package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/containernetworking/cni/pkg/types"

	"cni-ledger/state"
	"cni-ledger/state/pin"
)

func (r *request) check() error {
	if r.nested() {
		return invalidConfig("delegates", fmt.Errorf("the call for %s is nested inside itself", r.key))
	}
	ctx := context.Background()
	held, err := r.await(ctx, r.name)
	if err != nil {
		return err
	}
	defer held.release()

	a, result := held, r.config.prevResult
	switch {
	case held.rec != nil:
		if err := r.checkRecord(held.rec); err != nil {
			return fmt.Errorf("%s: %w", r.key, err)
		}
		if result == nil || chainVersion(&held.rec.Chain) != r.config.version() {
			result = held.rec.Result
		}
	case r.store.Tombstone(r.name) == state.Finished:
		return withCode(types.ErrUnknownContainer, fmt.Errorf("%s is not attached", r.key))
	default:
		// The pod predates us, or its record cannot be read. Runtimes destroy a
		// pod whose CHECK fails, so the delegates alone decide.
		if err := r.config.Err(); err != nil {
			return err
		}
		a = r.passThrough()
	}

	chain := &a.rec.Chain
	for position, d := range chain.Delegates {
		if !atLeast(versionOf(chain, d), "0.4.0") {
			continue
		}
		previous, err := inVersionOf(chain, d, result)
		if err == nil {
			_, err = a.invoke(ctx, call{verb: "CHECK", position: position, netns: r.args.Netns, extra: state.Object{"prevResult": previous}})
		}
		if err != nil {
			return fmt.Errorf("%s: %s failed CHECK: %w", r.key, describe(position, d), err)
		}
	}
	return nil
}

func (r *request) checkRecord(rec *state.Record) error {
	switch {
	case rec.State != state.Attached:
		return fmt.Errorf("it is %s, not attached", rec.State)
	case !rec.Pinned():
		return errors.New("its pin is lost, so its namespace may not outlive a DEL")
	case !pin.Holds(r.args.Netns, rec.Netns.ID):
		return withCode(types.ErrInvalidNetNS, fmt.Errorf("CNI_NETNS %q is not the namespace that it was added to", r.args.Netns))
	}
	return nil
}

// status ignores stuck records and a full disk: some runtimes stop sending DEL
// to a plugin whose STATUS fails.
func (r *request) status() error {
	if r.nested() {
		return nil
	}
	if err := cmp.Or(r.config.Err(), withCode(types.ErrPluginNotAvailable, r.config.MissingDelegate(r.cniPath))); err != nil {
		return err
	}
	return r.forward("STATUS", nil)
}

// forward passes a verb that concerns the whole network to each delegate that knows it.
func (r *request) forward(verb string, extra state.Object) (failures error) {
	a := r.passThrough()
	for position, d := range a.rec.Chain.Delegates {
		if !atLeast(versionOf(&a.rec.Chain, d), "1.1.0") {
			continue
		}
		if _, err := a.invoke(context.Background(), call{verb: verb, position: position, extra: extra}); err != nil {
			failures = joinErrors(failures, fmt.Errorf("%s failed %s: %w", describe(position, d), verb, err))
		}
	}
	return failures
}
