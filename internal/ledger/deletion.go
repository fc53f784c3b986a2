package ledger

import (
	"context"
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

// A deletion is the calls that one delegate gets in one teardown.
type deletion struct {
	teardown *teardown
	position int
	late     bool
	// lastNetns is the CNI_NETNS of the delegate's latest call.
	lastNetns string
}

// run tries whatever the plain chain might have succeeded with, and then frees
// the address that the delegate may have left.
func (d *deletion) run(ctx context.Context) error {
	t, rec := d.teardown, d.teardown.rec
	plugin, step := rec.Chain.Delegates[d.position], rec.Steps[d.position]
	paths, err := t.target.pathsFor(ctx, plugin)
	if err != nil {
		return err
	}
	err = d.try(ctx, paths)

	// Some plugins fail for good once their link is gone. But many succeed at
	// once without a namespace, so only these get that second call.
	entitled := d.position == rec.Owner || step.AddUnfinished() || rec.HoldIsOver(time.Now())
	if d.mayRetry(ctx, err) && entitled && d.lastNetns != "" && !t.target.hasLink() {
		second := d.try(ctx, []string{""})
		if second != nil && second.Error() != err.Error() {
			second = fmt.Errorf("%w; with no namespace: %w", err, second)
		}
		err = second
	}
	return d.freeAddress(ctx, err)
}

// try sends DEL with each path and each config, until one succeeds. It returns the first failure.
func (d *deletion) try(ctx context.Context, paths []string) (first error) {
	rec := d.teardown.rec
	chains := []*state.Chain{&rec.Chain}
	if later := d.teardown.why.callerChain; later != nil {
		// Credentials get renewed under a running pod.
		if renewed, found := netconf.Counterpart(&rec.Chain, d.position, later); found && !netconf.SameInput(&rec.Chain, renewed, d.position) {
			chains = append(chains, renewed)
		}
	}
	for _, path := range paths {
		// The runtime may have given its path to another pod during the last call.
		if first != nil && !pin.Holds(path, rec.Netns.ID) {
			continue
		}
		for i, chain := range chains {
			limited, cancel := ctx, func() {}
			if i+1 < len(chains) {
				limited, cancel = within(ctx, settleLimit, "the caller has another config")
			}
			err := d.sendDel(limited, call{netns: path, chain: chain})
			cancel()
			if !d.mayRetry(ctx, err) {
				return err
			}
			if first == nil {
				first = err
			}
		}
		// A daemon that cannot see the pin says so; it does not hang.
		if errors.Is(first, context.DeadlineExceeded) || d.lastNetns == "" {
			break
		}
	}
	return first
}

// mayRetry reports whether err is a delegate's own failure, after which another call can follow.
func (d *deletion) mayRetry(ctx context.Context, err error) bool {
	return err != nil && !fromGuard(err) && !errors.Is(err, delegate.ErrNotStarted) && d.teardown.rec.Call == nil && ctx.Err() == nil
}

// freeAddress sends DEL straight to the delegate's IPAM plugin, where the
// delegate, whose DEL ended in delErr, may not have.
func (d *deletion) freeAddress(ctx context.Context, delErr error) error {
	rec := d.teardown.rec
	plugin, step := rec.Chain.Delegates[d.position], &rec.Steps[d.position]
	ipam := netconf.IPAMOf(plugin)
	owed := delErr == nil && d.lastNetns == "" && netconf.TraitsOf(plugin.Type).SkipsIPAM
	// A delegate that fails both ADD and DEL would drain its pool, attempt by
	// attempt. While its link is there, though, the address is in use.
	unused := delErr == nil || d.mayRetry(ctx, delErr) && !rec.Options.StopOnDelError && !d.teardown.target.hasLink()
	if ipam == "" || !owed && (!step.AddUnfinished() || step.IPAMTried || !unused) {
		return delErr
	}
	err := d.sendDel(ctx, call{plugin: ipam, chain: &rec.Chain})
	if fromGuard(err) {
		return err
	}
	if step.IPAMTried = true; err != nil && (owed || rec.Call != nil) {
		return cnierr.Join(delErr, fmt.Errorf("its IPAM plugin %s: %w", ipam, err))
	}
	return delErr
}

// sendDel is the only place where a plugin gets a DEL.
func (d *deletion) sendDel(ctx context.Context, c call) error {
	a, rec := d.teardown.attachment, d.teardown.rec
	plugin := c.chain.Delegates[d.position]
	question := d.question()
	// Announced before the guard looks: then either it sees an ADD's claims, or that ADD sees this call.
	_ = a.beginCall(state.CallInfo{Late: d.late, Exclusive: question.exclusive})
	ruling := question.rule(d.survey(question))
	if ruling.refusal != nil {
		a.endCall()
		return ruling.refusal
	}
	if ruling.withholdNetns {
		c.netns = ""
	}
	if c.plugin == "" {
		d.lastNetns = c.netns
	}
	if c.netns == "" && c.plugin == "" && netconf.TraitsOf(plugin.Type).NeedsNetns {
		standIn, err := pin.NewStandIn()
		if err != nil {
			a.endCall()
			return err
		}
		defer standIn.Close()
		c.netns = standIn.Path()
	}
	c.verb, c.position, c.extra = "DEL", d.position, state.Object{"prevResult": nil}
	if netconf.AtLeast(netconf.VersionOf(c.chain, plugin), "0.4.0") {
		// A result that does not convert is no reason to keep the address.
		previous, _ := netconf.InVersionOf(c.chain, plugin, rec.Result)
		c.extra["prevResult"] = claims.Without(previous, ruling.omit)
	}
	_, err := a.runCall(ctx, c)
	return err
}
