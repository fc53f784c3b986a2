// Package residue knows what plugins and runtimes leave on a node. Each kind is
// one Source in a file of its own, which lists and removes. None judges.
package residue

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"maps"
	"os"
	"slices"
	"strings"

	"cni-ledger/internal/claims"
	"cni-ledger/internal/liveness"
	"cni-ledger/internal/netconf"
	"cni-ledger/internal/node"
	"cni-ledger/internal/node/kernel"
	"cni-ledger/state"
)

// A Kind is the name of a source in JSON and in metrics.
type Kind string

// A Source is one kind of thing that can leak.
type Source struct {
	Kind Kind
	// One and Many follow a count in a message.
	One, Many string
	// Stage orders the removals. Rules go before leases, as no new pod can have an address that is still leased.
	Stage int
	List  func(context.Context, Scope) Listing
}

// Sources has every source, by kind.
var Sources []*Source

func register(source Source) *Source {
	Sources = append(Sources, &source)
	slices.SortFunc(Sources, func(a, b *Source) int { return cmp.Compare(a.Kind, b.Kind) })
	return &source
}

// ByStage returns the sources in the order of their removals.
func ByStage() []*Source {
	return slices.SortedStableFunc(slices.Values(Sources), func(a, b *Source) int { return a.Stage - b.Stage })
}

// A Scope says where to look.
type Scope struct {
	// Chains are all that are known of each network.
	Chains map[string][]state.Chain
	// WholeNode adds the networks of which no chain is known.
	WholeNode bool
	// Path is searched for the tools that list and remove rules.
	Path string
	// Entries and Unread are what the runtimes' caches gave.
	Entries []*node.Entry
	Unread  []error
}

// ScopeOf returns the scope of a record's network.
func ScopeOf(rec *state.Record) Scope {
	path := netconf.JoinPaths(rec.Path, os.Getenv("PATH"))
	return Scope{Chains: map[string][]state.Chain{rec.Network: {rec.Chain}}, Path: path}
}

// Delegates yields each plugin with its network, by the network's name.
func (s Scope) Delegates() iter.Seq2[string, state.Delegate] {
	return func(yield func(string, state.Delegate) bool) {
		for _, network := range slices.Sorted(maps.Keys(s.Chains)) {
			for _, chain := range s.Chains[network] {
				for _, d := range chain.Delegates {
					if !yield(network, d) {
						return
					}
				}
			}
		}
	}
}

// An Item is one thing that a source holds.
type Item struct {
	liveness.Leftover
	// ID names it within its source. Version changes when it is written anew.
	ID, Version string
	// Subject starts the reason why it is a leak. Flaw, if set, is the whole reason.
	Subject, Flaw string
	// Allocates is set if it says whose its address is, and Empty if it was cut off before it could.
	Allocates, Empty bool
	// ByAddress is set if it names no container, and serves whoever has its address.
	ByAddress bool
	// Entry is set if it goes by the DELs of that cache entry, and not by its source.
	Entry *node.Entry
}

// A Gap is something that was not checked.
type Gap struct {
	// Network is empty if it may concern any. Kind is set if that source has failed.
	Network string
	Kind    Kind
	Text    string
}

// A Listing is one reading of a source.
type Listing struct {
	Items []Item
	// Failures say what could not be read.
	Failures []string
	// Files are some that were written for pods. Their age shows whether we see the node that wrote them.
	Files []string
	// Remove removes the wanted items, unless they have changed. It says by ID how each removal ended.
	Remove func(ctx context.Context, wanted func(Item) bool) map[string]error
}

func (l *Listing) fail(what string, err error) {
	if err != nil && !kernel.Missing(err) {
		l.Failures = append(l.Failures, fmt.Sprintf("%s: %v", what, err))
	}
}

// IsOf reports whether the item is one attachment's, as far as it says.
func (item Item) IsOf(own claims.Set) bool {
	if item.ByAddress {
		return own.SharesAddress(item.Set)
	}
	sameID := item.ContainerID == own.ContainerID ||
		item.CutID && item.ContainerID != "" && strings.HasPrefix(own.ContainerID, item.ContainerID)
	return sameID && cmp.Or(item.Network, own.Network) == own.Network && cmp.Or(item.IfName, own.IfName) == own.IfName
}
