// Package audit finds what dead pods have left on a node, whether or not they
// passed through the ledger, and gives it back. It is a loop over the sources in
// package residue, whose items package liveness judges.
package audit

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"time"

	"cni-ledger/internal/console"
	"cni-ledger/internal/install"
	"cni-ledger/internal/liveness"
	"cni-ledger/internal/netconf"
	"cni-ledger/internal/node"
	"cni-ledger/internal/residue"
	"cni-ledger/state"
)

// An Auditor is what is known of a node before a look at it.
type Auditor struct {
	// Networks are the chains in the node's configs, by name.
	Networks map[string]state.Chain
	// Stores are the ledgers that those use.
	Stores  []state.Store
	CNIPath string
	// MinAge spares whatever is younger.
	MinAge time.Duration
	// Restarted is the operator's word that the node is a container, and has restarted.
	Restarted bool
	// Messages gets warnings, and what plugins say on stderr.
	Messages io.Writer
	// Unread says what of the configs could not be read.
	Unread []error

	// node is set only by tests.
	node node.Node
}

// New returns the auditor of the node whose configs the session finds.
func New(s *install.Session, minAge time.Duration) *Auditor {
	a := &Auditor{Stores: []state.Store{s.Store}, MinAge: minAge, Messages: console.Lines{To: s.Stderr}}
	a.Restarted = s.Restarted
	if err := s.Locate(); err != nil {
		a.Unread = append(a.Unread, err)
	}
	networks, failures := s.Networks()
	a.Networks, a.CNIPath, a.Unread = install.Chains(networks), s.PluginPath(), append(a.Unread, failures...)
	addStore := func(entry *netconf.Config) {
		if store := s.StoreOf(entry); !slices.Contains(a.Stores, store) {
			a.Stores = append(a.Stores, store)
		}
	}
	addStore(s.ShimConfig())
	for _, network := range networks {
		addStore(network.Entry)
	}
	return a
}

// A Leak is one thing that a dead pod has left.
type Leak struct {
	Kind        residue.Kind `json:"kind"`
	Network     string       `json:"network"`
	ContainerID string       `json:"containerID"`
	Address     string       `json:"address"`
	Reason      string       `json:"reason"`
	// Pod is namespace/name, where a cache or the ledger knows.
	Pod string `json:"pod,omitempty"`
	// Since is when its pod was added, if that is known.
	Since time.Time `json:"since,omitzero"`
	// Kept says why a fix leaves it.
	Kept string `json:"kept,omitempty"`

	item residue.Item
	// awaitsDel is set while an entry or a record of its container can still reach it.
	awaitsDel bool
}

// A Report is the outcome of one look at the node.
type Report struct {
	Networks []Network
	Leaks    []Leak
	// Unchecked names what could not be judged.
	Unchecked []residue.Gap
	// Young counts what looks dead, and is spared only for its age.
	Young int
	// Waiting counts what the ledger will remove once a live pod is out of the way.
	Waiting int
}

// Run looks at the node, and changes nothing.
func (a *Auditor) Run() (*Report, error) {
	l, err := a.look()
	if err != nil {
		return nil, err
	}
	return l.report, nil
}

// judge makes the report.
func (l *look) judge(minAge time.Duration) {
	all := liveness.Conclude(&l.snapshot)
	l.report = &Report{Networks: l.networks(all), Unchecked: l.unchecked()}
	for _, source := range residue.Sources {
		for _, item := range l.listings[source].Items {
			f := all.Judge(item.Leftover, minAge)
			if f.Young {
				l.report.Young++
			}
			if f.Waits {
				l.report.Waiting++
			}
			if !f.Spared {
				l.report.Leaks = append(l.report.Leaks, newLeak(source.Kind, item, f))
			}
		}
	}
	slices.SortStableFunc(l.report.Leaks, func(a, b Leak) int {
		return cmp.Or(cmp.Compare(a.Network, b.Network), a.Since.Compare(b.Since))
	})
}

func newLeak(kind residue.Kind, item residue.Item, f liveness.Finding) Leak {
	leak := Leak{
		Kind: kind, Network: f.Network, ContainerID: f.ContainerID, Pod: f.Pod, Since: f.Since,
		Reason: cmp.Or(item.Flaw, item.Subject+f.Reason), Kept: f.Doubt, item: item, awaitsDel: f.AwaitsDel,
	}
	if len(item.Addresses) > 0 {
		leak.Address = item.Addresses[0].String()
	}
	return leak
}

// unchecked adds to the failures what the plugins in use leave where no source looks.
func (l *look) unchecked() []residue.Gap {
	gaps := l.gaps
	add := func(network, plugin, what string) {
		gaps = append(gaps, residue.Gap{Network: network, Text: fmt.Sprintf("%s: %s's %s", network, plugin, what)})
	}
	for network, d := range l.scope.Delegates() {
		if what := netconf.Unaudited(d.Type); what != "" {
			add(network, d.Type, what)
		}
		if ipam := netconf.IPAMOf(d); ipam != "" && netconf.Unaudited(ipam) != "" {
			add(network, ipam, "addresses")
		}
	}
	slices.SortFunc(gaps, func(a, b residue.Gap) int { return cmp.Compare(a.Text, b.Text) })
	return slices.Compact(gaps)
}
