package conformance

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
)

// A history is what happens to a node. It is drawn before anything runs, so both nodes get the same.
type history struct {
	networks []historyNetwork
	options  keys
	events   []event
}

func (h history) uses(plugin string) bool {
	return slices.ContainsFunc(h.networks, func(network historyNetwork) bool { return network.has(plugin) })
}

func (h history) usesNFTables() bool {
	return slices.ContainsFunc(h.networks, func(network historyNetwork) bool {
		return strings.Contains(strings.Join(network.plugins, ""), `"nftables"`)
	})
}

func (h history) includes(kind string) bool {
	return slices.ContainsFunc(h.events, func(e event) bool { return e.kind == kind })
}

type historyNetwork struct {
	name    string
	plugins []string
	// static lists the addresses that the runtime hands out itself, if it does.
	static []string
	// gateway is the node's address there, at which host ports are reached.
	gateway string
}

func (h historyNetwork) has(plugin string) bool {
	return strings.Contains(strings.Join(h.plugins, ""), `"type":"`+plugin+`"`)
}

// An event's numbers choose among whatever there is at the time.
type event struct {
	kind             string
	network, id, pod int
	// how says in what way a pod is stopped or held, or what follows a failed ADD.
	how string
	// outage is a plugin and a verb.
	outage [2]string
	// cut is set if the runtime dies between its first two plugins.
	cut bool
	// ifName, if set, replaces eth0.
	ifName string
	// bypasses is set if the pod's caller never goes through the ledger.
	bypasses bool
}

func (e event) String() string {
	return strings.TrimSpace(fmt.Sprintf("%s net=%d id=%d pod=%d cut=%t %s %s %s %s",
		e.kind, e.network, e.id, e.pod, e.cut, e.how, e.ifName, e.outage[0], e.outage[1]))
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func drawNetwork(random *rand.Rand, kind string) historyNetwork {
	pool := func(prefix string) string {
		// Under /run, a reboot forgets the leases but not the ledger.
		return fmt.Sprintf(`"ipam":{"type":"host-local","dataDir":%q,"ranges":[[{"subnet":"%s.0/24","rangeStart":"%[2]s.2","rangeEnd":"%[2]s.%d"}]]}`,
			pick(random, "/var/lib/cni/networks", "/run/networks"), prefix, pick(random, 2, 3, 4))
	}
	const static = `"capabilities":{"ips":true},"ipam":{"type":"static"}`
	const tuned = `{"type":"tuning","mtu":1400,"capabilities":{"mac":true}}`
	switch kind {
	case "pool":
		plugins := []string{fmt.Sprintf(`{"type":"bridge","bridge":"cni0","isGateway":true,"ipMasq":%t,%s}`, pick(random, true, false), pool("10.88.0")), firewall, portmap}
		return historyNetwork{name: kind, plugins: pick(random, plugins, plugins[:2], []string{plugins[0], portmap, firewall}), gateway: "10.88.0.1"}
	case "static":
		plugins := []string{`{"type":"bridge","bridge":"cni1","isGateway":true,` + static + `}`, firewall, portmap}
		return historyNetwork{name: kind, plugins: pick(random, plugins, plugins[:2]), static: []string{"10.90.0.2", "10.90.0.3"}, gateway: "10.90.0.1"}
	case "macvlan":
		if pick(random, true, false) {
			return historyNetwork{name: kind, plugins: []string{`{"type":"macvlan","master":"uplink",` + pool("10.91.0") + `}`, tuned}}
		}
		return historyNetwork{name: kind, plugins: []string{`{"type":"macvlan","master":"uplink",` + static + `}`, tuned}, static: []string{"10.91.0.2", "10.91.0.3"}}
	}
	return historyNetwork{name: kind, plugins: []string{`{"type":"host-device","device":"vf0",` + pool("10.89.0") + `}`, tuned}}
}

// The ways to stop a pod.
const (
	orderly        = "DEL, and the namespace goes if that succeeds"
	regardless     = "DEL, and the namespace goes"
	staleNamespace = "the namespace goes, then DEL"
	emptyNamespace = "the namespace goes, then DEL without it"
	noDel          = "the namespace goes, and no DEL comes"
)

func drawHistory(seed uint64) (h history) {
	random, cuts := rand.New(rand.NewPCG(seed, 10)), rand.New(rand.NewPCG(seed, 11))
	kinds := []string{"pool", "static", "macvlan", "device"}
	for _, i := range random.Perm(len(kinds))[:pick(random, 1, 1, 2)] {
		h.networks = append(h.networks, drawNetwork(random, kinds[i]))
	}
	if i := slices.IndexFunc(h.networks, func(net historyNetwork) bool { return net.name == "pool" }); i < 0 && random.IntN(4) == 0 {
		h.networks[0] = drawNetwork(random, "pool")
	}
	h.options = pick(random, keys{}, keys{"orphanGrace": "0s"}, keys{"orphanGrace": "0s"}, keys{"orphanGrace": "1s", "onDelError": "continue"})
	flips := random.IntN(2) == 0
	for i := range 10 + random.IntN(8) {
		e := event{network: random.IntN(len(h.networks)), id: random.IntN(3), pod: random.IntN(12), cut: cuts.IntN(8) == 0}
		e.kind = pick(random, "start", "start", "start", "start", "start", "start", "stop", "stop", "stop", "stop", "stop",
			"DEL again", "DEL again", "outage", "outage", "heal", "heal", "flip", "flip", "flip", "reaper", "gc", "reboot")
		if i == 0 || e.kind == "flip" && !flips {
			e.kind = "start"
		}
		switch e.kind {
		case "start":
			e.how = pick(random, regardless, regardless, noDel)
		case "stop":
			e.how = pick(random, orderly, orderly, regardless, staleNamespace, emptyNamespace, noDel, noDel)
		case "DEL again":
			e.how = pick(random, staleNamespace, emptyNamespace)
		case "outage":
			plugin := decode[keys](pick(random, h.networks[e.network].plugins...))
			if ipam, has := plugin["ipam"].(keys); has && random.IntN(3) == 0 {
				plugin = ipam
			}
			e.outage = [2]string{plugin["type"].(string), pick(random, "DEL", "DEL", "DEL", "ADD")}
		}
		h.events = append(h.events, e)
	}
	return h
}
