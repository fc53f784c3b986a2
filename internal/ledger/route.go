package ledger

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"cni-ledger/internal/attachment"
	"cni-ledger/internal/claims"
	"cni-ledger/internal/cnierr"
	"cni-ledger/internal/netconf"
	"cni-ledger/internal/node/kernel"
	"cni-ledger/internal/teardown"
)

// A pin keeps a dead pod's link, and with it the host's route to that pod's address. ptp takes such a
// route for the one that it was to make, and the new pod is left with none. This file repeats that ADD.

// addAndClaim runs one delegate, and clears the predecessors for the addresses that its result shows.
func (a *admission) addAndClaim(ctx context.Context, c attachment.Call) ([]byte, error) {
	rec, p, previous := a.Rec, a.predecessors, a.Rec.Result
	makesRoute := netconf.TraitsOf(rec.Chain.Delegates[c.Position].Type).MakesHostRoute
	output, err := a.addDelegate(ctx, c)
	for first := true; err == nil; first = false {
		freed, missing := a.freeRoutes(newAddresses(rec.IfName, previous, rec.Result), makesRoute)
		// Such a route may also have gone just now, by the reaper's doing.
		lost := freed || missing && first && makesRoute
		again := lost && c.Position == rec.Owner && rec.Link != 0 && !rec.Repeated
		// A predecessor's DELs would spare an address that we are about to give back, and leave its rules.
		if !again || !missing {
			err = p.claim(ctx, a.Attachment)
		}
		if err != nil || !again {
			break
		}
		if !first && p.left <= 0 {
			return nil, cnierr.TryAgain("the host still routes the pod's address to a dead pod; try again")
		}
		// The next address may be another dead pod's. A delegate is not cut off, but its time counts.
		p.spend(ctx, func(context.Context) { output, err = a.addAgain(ctx, c, previous) })
	}
	return output, err
}

func newAddresses(ifname string, previous, result []byte) []netip.Addr {
	known := claims.ParseResult(previous, ifname).Addresses
	isKnown := func(address netip.Addr) bool { return slices.Contains(known, address) }
	return slices.DeleteFunc(claims.ParseResult(result, ifname).Addresses, isKnown)
}

// freeRoutes has each abandoned namespace into which the host routes one of the addresses give up its links.
// missing is set if the host has no route for one of them, which counts only where one is expected.
func (a *admission) freeRoutes(addresses []netip.Addr, expected bool) (freed, missing bool) {
	for _, address := range addresses {
		peer, routed := kernel.HostRoute(address, expected)
		if peer >= 0 && peer != kernel.PeerID(a.netns) {
			for _, pin := range kernel.PinsOfPeer(peer) {
				freed = teardown.FreePinned(a.Ledger, pin) || freed
			}
			_, routed = kernel.HostRoute(address, expected)
		}
		missing = missing || routed == kernel.No
	}
	return freed, missing
}

func (a *admission) addAgain(ctx context.Context, c attachment.Call, previous []byte) ([]byte, error) {
	if err := teardown.UndoOwner(ctx, a.Attachment); err != nil {
		return nil, fmt.Errorf("the host routed the pod's address to a dead pod, and %w", err)
	}
	a.Rec.RepeatAdd(previous)
	if err := a.Save(); err != nil {
		return nil, cnierr.IO(err)
	}
	// Again it has no address, and so must wait for the late DELs that could undo it.
	a.predecessors.published = false
	if err := a.predecessors.claim(ctx, a.Attachment); err != nil {
		return nil, err
	}
	return a.addDelegate(ctx, c)
}
