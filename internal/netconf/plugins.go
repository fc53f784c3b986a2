package netconf

import (
	"slices"

	"cni-ledger/state"
)

// Traits are what is known about a plugin type. An unknown type has none.
type Traits struct {
	// WantsRuntimePath: DEL needs the ADD's CNI_NETNS string, not the pin.
	WantsRuntimePath bool
	// RunsNetworks: it calls other networks, which may be behind a ledger too,
	// with our container ID and ifname.
	RunsNetworks bool
}

// plugins is the only place that knows a plugin by its name. Each row gives its source.
var plugins = map[string]Traits{
	// ovs-cni, CmdDel: finds its port by the contNetns external ID.
	"ovs": {WantsRuntimePath: true},
	// multus-cni, pkg/multus: delegateAdd and delegateDel.
	"multus":      {RunsNetworks: true},
	"multus-shim": {RunsNetworks: true},
}

// TraitsOf returns the traits of a plugin type.
func TraitsOf(pluginType string) Traits { return plugins[pluginType] }

// RunsNetworks reports whether any delegate of the chain has that trait.
func RunsNetworks(chain *state.Chain) bool {
	return slices.ContainsFunc(chain.Delegates, func(d state.Delegate) bool { return TraitsOf(d.Type).RunsNetworks })
}
