package netconf

import (
	"slices"
	"strings"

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
	// Daemon names the process that runs those for it, in its own cgroup and with binDir as the whole plugin path.
	Daemon string
	// DeviceKeys name the host device that it takes, besides deviceID and pciBusID.
	DeviceKeys []string
	// NoShim: it is an IPAM plugin, or has nothing to leak.
	NoShim bool
	// Appended: its installer appends it to the node's list, and takes it out again.
	Appended bool
	// Mirrored: it is an IPAM plugin whose controller reads the first entry's ipam.
	Mirrored bool
	// KeepsLeaseFiles: it is host-local, or calls that unless its config names another IPAM.
	KeepsLeaseFiles bool
	// Unaudited is what it leaves on the node that audit does not look for.
	Unaudited string
	// Reader is another program that looks for it in a config.
	Reader *Reader
}

// A Reader is a program that no longer finds a plugin once that is wrapped.
type Reader struct {
	// Effect says what happens then.
	Effect string
	// Fatal is set if pods fail, and not just a feature.
	Fatal bool
	// OnlyDefinitions is set if it reads NetworkAttachmentDefinitions and no files.
	OnlyDefinitions bool
	// Key and Value, if set, single out the configs that it reads.
	Key, Value string
}

var (
	safe     = Traits{SafeLateDel: true}
	safeIPAM = Traits{SafeLateDel: true, NoShim: true}
	// multi-networkpolicy-iptables goes by the type of the first plugin.
	policed = Traits{SafeLateDel: true, Reader: &Reader{Effect: "multi-networkpolicy, if it runs, will enforce no policy on this network"}}
	// ovn-kubernetes and kube-ovn each pick their definitions by type.
	ovn = &Reader{Effect: "OVN would ignore the network", Fatal: true, OnlyDefinitions: true}
	// kube-router looks for the bridge entry at start.
	kubeRouter = &Reader{Effect: "kube-router would crash at its next start", Fatal: true, Key: "bridge", Value: "kube-bridge"}
)

// plugins is the only place that knows a plugin by its name. Each row gives its source.
//
// Left out on purpose, as their DEL can go by pod name or stored address:
// calico (CmdDelK8s), antrea (cniserver cmdDel) and spiderpool (ipam.Release).
var plugins = map[string]Traits{
	// containernetworking/plugins v1.10.0, each one's cmdDel. portmap also
	// flushes the UDP conntrack entries of its host ports, which traffic renews.
	"ptp": safe, "macvlan": policed, "ipvlan": policed, "vlan": safe, "tap": safe, "dummy": safe,
	"bridge":   {SafeLateDel: true, Reader: kubeRouter},
	"loopback": {SafeLateDel: true, NoShim: true},
	"portmap":  safe, "tuning": safe, "vrf": safe, "static": safeIPAM,
	"bandwidth":   {SafeLateDel: true, Unaudited: "ifb links"},
	"firewall":    {SafeLateDel: true, Unaudited: "filter rules"},
	"host-local":  {SafeLateDel: true, NoShim: true, KeepsLeaseFiles: true},
	"dhcp":        {SafeLateDel: true, NoShim: true, Unaudited: "addresses"},
	"host-device": {SafeLateDel: true, SkipsIPAM: true, Unaudited: "devices", DeviceKeys: []string{"device", "hwaddr", "kernelpath"}},
	"sbr":         {SafeLateDel: true, NeedsNetns: true},

	// flannel-io/cni-plugin, doCmdDel: replays what it saved under the container ID.
	"flannel": {SafeLateDel: true, KeepsLeaseFiles: true},
	// whereabouts, DeallocateIP: by container ID and ifname.
	"whereabouts": {SafeLateDel: true, NoShim: true, Mirrored: true, Unaudited: "addresses"},
	// Spiderpool's IPAM plugin.
	"spiderpool": {NoShim: true, Unaudited: "addresses"},
	// istio, CmdDelete, and linkerd2-proxy-init, cmdDel: they do nothing.
	"istio-cni": {SafeLateDel: true, Appended: true}, "linkerd-cni": {SafeLateDel: true, Appended: true},
	// bond-cni, cmdDel: acts only in CNI_NETNS.
	"bond": safe,
	// sriov-cni, CmdDel: by container ID. It resets the VF unless CNI_NETNS is
	// empty, which the guard sees to once the device has left the pin.
	"sriov": {SafeLateDel: true, Reader: policed.Reader, Unaudited: "devices"},
	// ovs-cni, GetOvsPortForContIface: finds its port by the path string.
	"ovs": {WantsRuntimePath: true},
	// ovn-kubernetes, UnconfigureInterface: its daemon opens the path, and sees only the runtime's directory.
	"ovn-k8s-cni-overlay": {WantsRuntimePath: true, Reader: ovn},
	"kube-ovn":            {Reader: ovn},
	// multus-cni, pkg/multus: delegateAdd and delegateDel.
	"multus": {RunsNetworks: true}, "multus-shim": {RunsNetworks: true, Daemon: "multus-daemon"},
}

// TraitsOf returns the traits of a plugin type.
func TraitsOf(pluginType string) Traits { return plugins[pluginType] }

// Unaudited returns what a plugin type may leave on the node that audit does not look for, or "".
func Unaudited(pluginType string) string {
	if traits := TraitsOf(pluginType); traits.Unaudited != "" || traits.SafeLateDel || traits.RunsNetworks {
		return traits.Unaudited
	}
	return "own state"
}

// WantsShim reports whether a binary in the plugins' directory should get a shim.
func WantsShim(name string) bool {
	traits := TraitsOf(name)
	return !traits.NoShim && !traits.RunsNetworks && !strings.HasPrefix(name, Type) && !strings.HasSuffix(name, "-ipam")
}

// ReaderOf returns the program that would miss the delegate if that were wrapped, or nil.
func ReaderOf(d state.Delegate, inDefinition bool) *Reader {
	reader := TraitsOf(d.Type).Reader
	if reader == nil || reader.OnlyDefinitions && !inDefinition || reader.Key != "" && Text(d, reader.Key) != reader.Value {
		return nil
	}
	return reader
}

// KnownSafe reports whether the table has SafeLateDel for the delegate and its IPAM.
func KnownSafe(d state.Delegate) bool {
	ipam := IPAMOf(d)
	return TraitsOf(d.Type).SafeLateDel && (ipam == "" || TraitsOf(ipam).SafeLateDel)
}

// RunsNetworks reports whether any delegate of the chain has that trait.
func RunsNetworks(chain *state.Chain) bool {
	return slices.ContainsFunc(chain.Delegates, func(d state.Delegate) bool { return TraitsOf(d.Type).RunsNetworks })
}
