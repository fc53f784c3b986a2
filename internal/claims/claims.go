// Package claims answers who has something that an attachment had: its key, its
// pod's name, an address, its MAC or its device.
//
// It asks the ledger, the runtimes' result caches and the node's namespaces,
// since a successor may never have passed through us.
package claims

import (
	"encoding/json"
	"net"
	"net/netip"
	"slices"
	"strings"

	"cni-ledger/internal/netconf"
	"cni-ledger/state"
)

// A Holder is the answer to "who has this now?".
type Holder int

// The zero Holder is Unknown, so that a question never asked proves nothing.
const (
	Unknown Holder = iota
	Nobody
	LivePod
)

// A Set is the claims of one attachment.
type Set struct {
	state.Key
	// Pod is namespace/name, or "". It is a claim only together with network and ifname.
	Pod       string
	Addresses []netip.Addr
	MACs      []string
	Devices   []string
}

// Of returns what a record's config asks for and its result shows.
func Of(rec *state.Record) Set { return newSet(&rec.Intent, parseResult(rec.Result, rec.IfName)) }

func newSet(intent *state.Intent, shown result) Set {
	requests := netconf.RequestsOf(&intent.Chain, intent.CNIArgs)
	s := Set{Key: intent.Key, Addresses: slices.Clone(shown.addresses), Devices: requests.Devices}
	if namespace, name := intent.Pod(); name != "" {
		s.Pod = strings.TrimPrefix(namespace+"/"+name, "/")
	}
	for _, text := range requests.Addresses {
		if address, valid := parseAddress(text); valid && !slices.Contains(s.Addresses, address) {
			s.Addresses = append(s.Addresses, address)
		}
	}
	for _, text := range append(requests.MACs, shown.mac) {
		if mac := canonicalMAC(text); mac != "" && !slices.Contains(s.MACs, mac) {
			s.MACs = append(s.MACs, mac)
		}
	}
	return s
}

// IsEmpty reports whether the key is the only claim.
func (s Set) IsEmpty() bool { return len(s.hashes()) == 0 }

// Covers reports whether the set has each of the other's claims.
func (s Set) Covers(other Set) bool {
	return len(common(other.hashes(), s.hashes())) == len(other.hashes())
}

// Shares reports whether the sets have a claim besides the key in common.
func (s Set) Shares(other Set) bool {
	return s.sharesName(other) || s.SharesAddress(other) || s.SharesDevice(other) || len(common(s.MACs, other.MACs)) > 0
}

// SharesAddress reports whether the sets have an address in common.
func (s Set) SharesAddress(other Set) bool { return len(common(s.Addresses, other.Addresses)) > 0 }

// SharesDevice reports whether the sets have a device ID in common.
func (s Set) SharesDevice(other Set) bool { return len(common(s.Devices, other.Devices)) > 0 }

func (s Set) sharesName(other Set) bool {
	return s.Pod != "" && s.Pod == other.Pod && s.Network == other.Network && s.IfName == other.IfName
}

// owner names the set's pod in a message.
func (s Set) owner() string {
	if s.Pod == "" {
		return "container " + s.ContainerID
	}
	return "pod " + s.Pod + " (container " + s.ContainerID + ")"
}

func common[T comparable](a, b []T) []T {
	return slices.DeleteFunc(slices.Clone(a), func(item T) bool { return !slices.Contains(b, item) })
}

// A result is what a CNI result of any version says about one ifname.
type result struct {
	addresses []netip.Addr
	// hasLink is set if it lists the ifname in a sandbox, or is too old to list any.
	hasLink      bool
	mac, sandbox string
}

func parseResult(data json.RawMessage, ifname string) (r result) {
	var fields struct {
		Interfaces []struct{ Name, MAC, Sandbox string }
		IPs        []struct{ Address string }
		IP4, IP6   struct{ IP string }
	}
	_ = json.Unmarshal(data, &fields)
	r.hasLink = fields.IP4.IP+fields.IP6.IP != ""
	texts := []string{fields.IP4.IP, fields.IP6.IP}
	for _, ip := range fields.IPs {
		texts = append(texts, ip.Address)
	}
	for _, text := range texts {
		if address, valid := parseAddress(text); valid {
			r.addresses = append(r.addresses, address)
		}
	}
	for _, link := range fields.Interfaces {
		if link.Name == ifname && link.Sandbox != "" {
			r.hasLink, r.mac, r.sandbox = true, canonicalMAC(link.MAC), link.Sandbox
		}
	}
	return r
}

// parseAddress accepts a prefix length. It rejects what every namespace has for itself.
func parseAddress(text string) (netip.Addr, bool) {
	text, _, _ = strings.Cut(strings.TrimSpace(text), "/")
	address, err := netip.ParseAddr(text)
	return address.Unmap(), err == nil && !address.IsLoopback() && !address.IsUnspecified()
}

func canonicalMAC(text string) string {
	if mac, _ := net.ParseMAC(text); slices.ContainsFunc(mac, func(b byte) bool { return b != 0 }) {
		return mac.String()
	}
	return ""
}

// Without returns a result less some addresses.
func Without(data json.RawMessage, addresses []netip.Addr) json.RawMessage {
	var fields state.Object
	var ips []json.RawMessage
	if len(addresses) == 0 || json.Unmarshal(data, &fields) != nil || json.Unmarshal(fields["ips"], &ips) != nil {
		return data
	}
	fields["ips"], _ = json.Marshal(slices.DeleteFunc(ips, func(entry json.RawMessage) bool {
		var ip struct{ Address string }
		_ = json.Unmarshal(entry, &ip)
		address, _ := parseAddress(ip.Address)
		return slices.Contains(addresses, address)
	}))
	data, _ = json.Marshal(fields)
	return data
}
