package audit

import (
	"encoding/json"
	"maps"
	"slices"

	"cni-ledger/internal/hostlocal"
	"cni-ledger/internal/metrics"
	"cni-ledger/internal/netconf"
	"cni-ledger/state"
)

// networks leaves out loopback's and Multus's own, which hold nothing.
func (j *judge) networks() (sorted []Network) {
	networks := map[string]*Network{}
	get := func(name string) *Network {
		if networks[name] == nil {
			networks[name] = &Network{Name: name}
		}
		return networks[name]
	}
	for name, chains := range j.chains {
		if slices.ContainsFunc(chains[0].Delegates, func(d state.Delegate) bool { return netconf.WantsShim(d.Type) }) {
			get(name).Pools = configuredPools(chains)
		}
	}
	protected := map[state.Key]bool{}
	for _, entry := range j.entries {
		if entry.inode != 0 && networks[entry.Network] != nil {
			protected[entry.Key] = false
			get(entry.Network).addPoolOf(entry.Result)
		}
	}
	for _, lease := range j.leases {
		get(lease.Network()).count(lease)
		if lease.IfName != "" && j.container(lease.ContainerID).alive && j.inUse[lease.Address.String()] {
			protected[state.Key{Network: lease.Network(), ContainerID: lease.ContainerID, IfName: lease.IfName}] = false
		}
	}
	for _, rec := range j.records {
		if rec.mayLive {
			protected[rec.Key] = rec.pinned
		}
	}
	for key, isProtected := range protected {
		if get(key.Network).Live++; isProtected {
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
		if pool := ip.Pool(); pool.Size().Sign() > 0 && !slices.ContainsFunc(n.Pools, func(fill Fill) bool { return fill.Pool.Has(ip.Address.Addr()) }) {
			n.Pools = append(n.Pools, Fill{Pool: pool, guessed: true})
		}
	}
}

func (n *Network) count(lease hostlocal.Lease) {
	i := slices.IndexFunc(n.Pools, func(fill Fill) bool { return fill.Pool.Has(lease.Address) })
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
			byName[name] = &metrics.Tally{Network: name, Leaks: map[string]int{string(Address): 0, string(Attachment): 0, string(Rule): 0}}
		}
		return byName[name]
	}
	for _, network := range r.Networks {
		get(network.Name).Live, get(network.Name).Protected = network.Live, network.Protected
	}
	for _, leak := range r.Leaks {
		get(leak.Network).Leaks[string(leak.Kind)]++
	}
	tallies := []metrics.Tally{}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		tallies = append(tallies, *byName[name])
	}
	return tallies
}
