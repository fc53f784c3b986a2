package audit

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"cni-ledger/internal/liveness"
	"cni-ledger/internal/multus"
	"cni-ledger/internal/node"
	"cni-ledger/internal/residue"
	"cni-ledger/state"
)

// A look is one reading of the node, and its report.
type look struct {
	scope    residue.Scope
	snapshot liveness.Snapshot
	// listings have the items that were there, unchanged, both before and after the search for pods.
	listings map[*residue.Source]residue.Listing
	gaps     []residue.Gap
	report   *Report
}

// observer returns one that has not looked at the node yet.
func (a *Auditor) observer(store state.Store) liveness.Observer {
	n := cmp.Or[node.Node](a.node, node.New(multus.SettingsIn(a.Networks)...))
	return liveness.Observer{Store: store, Node: n, Restarted: a.Restarted}
}

// look reads in the order in which a pod that starts meanwhile cannot be
// missed. Its namespace exists before its lease does. Its plugin runs until its
// address is on a link, and its entry comes last.
func (a *Auditor) look() (*look, error) {
	var files []string
	before, failed, first := map[[2]string]bool{}, map[*residue.Source]bool{}, a.read()
	gaps := first.gaps
	for source, listing := range first.listings {
		failed[source] = len(listing.Failures) > 0
		files = append(files, listing.Files...)
		for _, item := range listing.Items {
			before[[2]string{item.ID, item.Version}] = true
		}
	}
	busy, namespaces, err := a.findPods(files)
	if err != nil {
		return nil, fmt.Errorf("cannot see the whole node from here, so nothing is judged or fixed: %w; "+
			"run it as root on the node itself", err)
	}

	l := a.read()
	l.gaps = append(l.gaps, gaps...)
	for source, listing := range l.listings {
		var unchanged []residue.Item
		for _, item := range listing.Items {
			if !before[[2]string{item.ID, item.Version}] {
				// A plugin has been at work for it meanwhile, unless the first reading has missed it.
				busy[item.ContainerID] = busy[item.ContainerID] || !failed[source] || item.Allocates
				continue
			}
			unchanged = append(unchanged, item)
			if item.Allocates {
				l.snapshot.Leases = append(l.snapshot.Leases, item.Leftover)
			}
		}
		listing.Items = unchanged
		l.listings[source] = listing
	}
	delete(busy, "")
	l.snapshot.Busy, l.snapshot.Namespaces, l.snapshot.Now = busy, namespaces, time.Now()
	l.judge(a.MinAge)
	return l, nil
}

func (a *Auditor) findPods(files []string) (busy map[string]bool, namespaces []node.Namespace, err error) {
	n := a.observer(a.Stores[0]).Node
	if err := a.observer(a.Stores[0]).Blind(files, a.Stores[1:]...); err != nil {
		return nil, nil, err
	}
	inCalls, err := n.ContainersInCalls()
	if err != nil {
		return nil, nil, err
	}
	busy = map[string]bool{}
	for id := range inCalls {
		busy[id] = true
	}
	namespaces, err = n.Namespaces(a.Stores[0].PinPath("any"), node.Everywhere)
	return busy, namespaces, err
}

// read reads the caches and the ledgers, and then each source in the directories that those name.
func (a *Auditor) read() *look {
	l := &look{listings: map[*residue.Source]residue.Listing{}}
	l.scope = residue.Scope{Chains: map[string][]state.Chain{}, WholeNode: true, Path: os.Getenv("PATH")}
	for name, chain := range a.Networks {
		l.addChain(name, chain)
	}
	for _, err := range a.Unread {
		l.gaps = append(l.gaps, residue.Gap{Text: err.Error()})
	}
	l.readCache(a.observer(a.Stores[0]))
	for _, store := range a.Stores {
		l.readRecords(a.observer(store))
	}
	for _, source := range residue.Sources {
		l.listings[source] = source.List(context.Background(), l.scope)
		for _, failure := range l.listings[source].Failures {
			l.gaps = append(l.gaps, residue.Gap{Kind: source.Kind, Text: failure})
		}
	}
	return l
}

func (l *look) readCache(o liveness.Observer) {
	l.snapshot.Booted = o.Node.BootMark()
	for e, err := range o.Node.Cache() {
		if err != nil {
			l.scope.Unread = append(l.scope.Unread, err)
			continue
		}
		inode, err := o.NamespaceOf(e)
		if err != nil {
			text := fmt.Sprintf("%s: container %s: %v", e.Network, e.ContainerID, err)
			l.gaps = append(l.gaps, residue.Gap{Network: e.Network, Text: text})
		}
		l.snapshot.Entries = append(l.snapshot.Entries, liveness.Cached{Entry: e, Inode: inode, Err: err})
		l.scope.Entries = append(l.scope.Entries, e)
		l.addChain(e.Network, e.Config().Chain)
	}
}

func (l *look) readRecords(o liveness.Observer) {
	records, unreadable, err := o.Store.ReadAll()
	if err := errors.Join(append(unreadable, err)...); err != nil {
		l.gaps = append(l.gaps, residue.Gap{Text: "the ledger: " + err.Error()})
	}
	for _, rec := range records {
		origin := o.Origin(rec)
		recorded := liveness.Recorded{Record: rec, Store: o.Store, MayLive: o.PodMayLive(rec), Rebooted: origin.IsPast()}
		if origin.IsElsewhere() {
			text := rec.Network + ": pods whose records cannot be judged from here: " + o.Judge(rec).Reason
			l.gaps = append(l.gaps, residue.Gap{Network: rec.Network, Text: text})
		}
		l.snapshot.Records = append(l.snapshot.Records, recorded)
		l.addChain(rec.Network, rec.Chain)
	}
}

// addChain keeps one chain for each shape that a network has had.
func (l *look) addChain(network string, chain state.Chain) {
	sameShape := func(known state.Chain) bool {
		return slices.EqualFunc(known.Delegates, chain.Delegates, func(a, b state.Delegate) bool {
			return a.Type == b.Type && bytes.Equal(a.Config["ipam"], b.Config["ipam"])
		})
	}
	if !slices.ContainsFunc(l.scope.Chains[network], sameShape) {
		l.scope.Chains[network] = append(l.scope.Chains[network], chain)
	}
}
