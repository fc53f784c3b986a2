package netconf

import (
	"slices"

	"cni-ledger/state"
)

// Traits are what is known about a plugin type. An unknown type has none.
type Traits struct {
	// SafeLateDel: its DEL goes by the container ID, CNI_NETNS and prevResult,
	// never by a pod's name or by an address that it remembers.
	SafeLateDel bool
	// WantsRuntimePath: DEL needs the ADD's CNI_NETNS string, not the pin.
	WantsRuntimePath bool
	// NeedsNetns: DEL fails with an empty CNI_NETNS.
	NeedsNetns bool
	// SkipsIPAM: with an empty CNI_NETNS, DEL succeeds without calling its IPAM.
	SkipsIPAM bool
	// RunsNetworks: it calls other networks, which may be behind a ledger too,
	// with our container ID and ifname.
	RunsNetworks bool
	// DeviceKeys name the host device that it takes, besides deviceID and pciBusID.
	DeviceKeys []string
}

var safe = Traits{SafeLateDel: true}

// plugins is the only place that knows a plugin by its name. Each row gives its source.
//
// Left out on purpose, as their DEL can go by pod name or stored address:
// calico (CmdDelK8s), antrea (cniserver cmdDel) and spiderpool (ipam.Release).
var plugins = map[string]Traits{
	// containernetworking/plugins v1.10.0, each one's cmdDel. portmap also
	// flushes the UDP conntrack entries of its host ports, which traffic renews.
	"bridge": safe, "ptp": safe, "macvlan": safe, "ipvlan": safe, "vlan": safe, "tap": safe, "dummy": safe, "loopback": safe,
	"bandwidth": safe, "firewall": safe, "portmap": safe, "tuning": safe, "vrf": safe,
	"host-local": safe, "static": safe, "dhcp": safe,
	"host-device": {SafeLateDel: true, SkipsIPAM: true, DeviceKeys: []string{"device", "hwaddr", "kernelpath"}},
	"sbr":         {SafeLateDel: true, NeedsNetns: true},

	// flannel-io/cni-plugin, doCmdDel: replays what it saved under the container ID.
	"flannel": safe,
	// whereabouts, DeallocateIP: by container ID and ifname.
	"whereabouts": safe,
	// istio, CmdDelete, and linkerd2-proxy-init, cmdDel: they do nothing.
	"istio-cni": safe, "linkerd-cni": safe,
	// bond-cni, cmdDel: acts only in CNI_NETNS.
	"bond": safe,
	// sriov-cni, CmdDel: by container ID. It resets the VF unless CNI_NETNS is
	// empty, which the guard sees to once the device has left the pin.
	"sriov": safe,
	// ovs-cni, GetOvsPortForContIface: finds its port by the path string.
	"ovs": {WantsRuntimePath: true},
	// ovn-kubernetes, UnconfigureInterface: its daemon opens the path, and sees only the runtime's directory.
	"ovn-k8s-cni-overlay": {WantsRuntimePath: true},
	// multus-cni, pkg/multus: delegateAdd and delegateDel.
	"multus": {RunsNetworks: true}, "multus-shim": {RunsNetworks: true},
}

// TraitsOf returns the traits of a plugin type.
func TraitsOf(pluginType string) Traits { return plugins[pluginType] }

// KnownSafe reports whether the table has SafeLateDel for the delegate and its IPAM.
func KnownSafe(d state.Delegate) bool {
	ipam := IPAMOf(d)
	return TraitsOf(d.Type).SafeLateDel && (ipam == "" || TraitsOf(ipam).SafeLateDel)
}

// RunsNetworks reports whether any delegate of the chain has that trait.
func RunsNetworks(chain *state.Chain) bool {
	return slices.ContainsFunc(chain.Delegates, func(d state.Delegate) bool { return TraitsOf(d.Type).RunsNetworks })
}
