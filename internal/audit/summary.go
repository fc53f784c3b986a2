package audit

import (
	"encoding/json"
	"maps"
	"net/netip"
	"slices"

	"cni-ledger/internal/hostlocal"
	"cni-ledger/internal/liveness"
	"cni-ledger/internal/metrics"
	"cni-ledger/internal/netconf"
	"cni-ledger/internal/residue"
	"cni-ledger/state"
)

// A Network sums up one network.
type Network struct {
	Name  string
	Pools []Fill
	// Live counts its live attachments, and Protected those of them that the ledger holds.
	Live, Protected int
}

// A Fill says how full a pool is.
type Fill struct {
	// Pool is nil for leases that no known pool has.
	Pool hostlocal.Pool
	Used int
	// guessed is set if no config gives the pool.
	guessed bool
}

// networks leaves out loopback's and Multus's own, which hold nothing.
func (l *look) networks(all *liveness.Containers) (sorted []Network) {
	networks := map[string]*Network{}
	get := func(name string) *Network {
		if networks[name] == nil {
			networks[name] = &Network{Name: name}
		}
		return networks[name]
	}
	for name, chains := range l.scope.Chains {
		if slices.ContainsFunc(chains[0].Delegates, func(d state.Delegate) bool { return netconf.WantsShim(d.Type) }) {
			get(name).Pools = configuredPools(chains)
		}
	}
	protected := map[state.Key]bool{}
	for _, entry := range all.Entries {
		if entry.Inode != 0 && networks[entry.Network] != nil {
			protected[entry.Key] = false
			get(entry.Network).addPoolOf(entry.Result)
		}
	}
	for _, lease := range all.Leases {
		get(lease.Network).count(lease.Addresses[0])
		if lease.IfName != "" && all.Uses(lease.ContainerID, lease.Addresses[0]) {
			protected[lease.Key] = false
		}
	}
	for _, rec := range all.Records {
		if rec.MayLive {
			protected[rec.Key] = rec.Pinned()
		}
	}
	for key, isProtected := range protected {
		get(key.Network).Live++
		if isProtected {
			get(key.Network).Protected++
		}
	}
	for _, name := range slices.Sorted(maps.Keys(networks)) {
		network := networks[name]
		network.Pools = slices.DeleteFunc(network.Pools, func(fill Fill) bool { return fill.guessed && fill.Used == 0 })
		sorted = append(sorted, *network)
	}
	return sorted
}

// configuredPools goes by the first chain that has any, which is the node's config if there is one.
func configuredPools(chains []state.Chain) (fills []Fill) {
	for _, chain := range chains {
		for _, d := range chain.Delegates {
			if config, found := netconf.HostLocalOf(d); found {
				for _, pool := range config.Pools() {
					fills = append(fills, Fill{Pool: pool})
				}
			}
		}
		if len(fills) > 0 {
			break
		}
	}
	return fills
}

// addPoolOf takes the pool from a pod's prefix length where an agent fills in the subnet, as flannel does.
func (n *Network) addPoolOf(result json.RawMessage) {
	var fields struct{ IPs []hostlocal.Assigned }
	_ = json.Unmarshal(result, &fields)
	for _, ip := range fields.IPs {
		known := slices.ContainsFunc(n.Pools, func(fill Fill) bool { return fill.Pool.Has(ip.Address.Addr()) })
		if pool := ip.Pool(); pool.Size().Sign() > 0 && !known {
			n.Pools = append(n.Pools, Fill{Pool: pool, guessed: true})
		}
	}
}

func (n *Network) count(address netip.Addr) {
	i := slices.IndexFunc(n.Pools, func(fill Fill) bool { return fill.Pool.Has(address) })
	if i < 0 {
		i = slices.IndexFunc(n.Pools, func(fill Fill) bool { return fill.Pool == nil })
	}
	if i < 0 {
		i, n.Pools = len(n.Pools), append(n.Pools, Fill{})
	}
	n.Pools[i].Used++
}

// Tallies returns the numbers of each network, by name. Leaks of no known network count under "".
func (r *Report) Tallies() []metrics.Tally {
	byName := map[string]*metrics.Tally{}
	get := func(name string) *metrics.Tally {
		if byName[name] == nil {
			byName[name] = r.emptyTally(name)
		}
		return byName[name]
	}
	for _, network := range r.Networks {
		get(network.Name).Live, get(network.Name).Protected = network.Live, network.Protected
	}
	for _, leak := range r.Leaks {
		get(leak.Network).Leaks[string(leak.Kind)]++
	}
	for _, gap := range r.Unchecked {
		if gap.Network != "" || len(byName) == 0 {
			get(gap.Network)
		}
	}
	tallies := []metrics.Tally{}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		tallies = append(tallies, *byName[name])
	}
	return tallies
}

// emptyTally has no count for a source that has failed, since 0 would be a guess.
func (r *Report) emptyTally(network string) *metrics.Tally {
	tally := &metrics.Tally{Network: network, Leaks: map[string]int{}}
	for _, source := range residue.Sources {
		tally.Leaks[string(source.Kind)] = 0
	}
	for _, gap := range r.Unchecked {
		if gap.Network == "" || gap.Network == network {
			tally.Unchecked++
			delete(tally.Leaks, string(gap.Kind))
		}
	}
	return tally
}
