package netconf

import (
	"encoding/json"
	"slices"

	"cni-ledger/state"
)

// IPs is the capability by which a runtime asks for addresses. For a container with a static
// address, podman replaces the capabilities of the list's first plugin with this one, unless
// that plugin declares it. In a wrapped list, the first plugin is the ledger's entry.
const IPs = "ips"

const podmanHint = `; podman replaces the entry's capabilities for --ip, unless you add "ips": true to them`

// TakesIPs reports whether podman may give static addresses to a network that begins with the delegate.
func TakesIPs(first state.Delegate) bool { return TraitsOf(IPAMOf(first)).KeepsLeaseFiles }

// AssignIPs deals with addresses that the entry has asked for and no delegate has. podman would have
// given them to the first plugin. A Kubernetes runtime would have dropped them.
func (c *Config) AssignIPs(sandbox bool) {
	chain := &c.Chain
	declares := func(d state.Delegate) bool { return capabilitiesOf(d)[IPs] }
	switch {
	case !c.Capabilities[IPs] || chain.RuntimeConfig[IPs] == nil:
	case len(chain.Delegates) == 0 || slices.ContainsFunc(chain.Delegates, declares):
	case sandbox:
		// Or they would count as the pod's claim.
		delete(chain.RuntimeConfig, IPs)
	default:
		first := chain.Delegates[0]
		declared := map[string]bool{IPs: true}
		for _, capability := range Declared(first) {
			declared[capability] = true
		}
		first.Config["capabilities"], _ = json.Marshal(declared)
	}
}

// mayBePodmans reports whether the entry's capabilities are what podman puts in their place.
func (c *Config) mayBePodmans() bool { return len(c.Capabilities) == 1 && c.Capabilities[IPs] }
