// Package claims says what of an attachment can pass to another pod: its container ID, its
// pod's name, an address, its MAC or its device. Its index finds the records that share one.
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
func Of(rec *state.Record) Set { return New(&rec.Intent, ParseResult(rec.Result, rec.IfName)) }

// New is Of for an attachment that has no record.
func New(intent *state.Intent, shown Result) Set {
	requests := netconf.RequestsOf(&intent.Chain, intent.CNIArgs)
	s := Set{Key: intent.Key, Addresses: slices.Clone(shown.Addresses), Devices: requests.Devices}
	if namespace, name := intent.Pod(); name != "" {
		s.Pod = strings.TrimPrefix(namespace+"/"+name, "/")
	}
	for _, text := range requests.Addresses {
		if address, valid := parseAddress(text); valid && !slices.Contains(s.Addresses, address) {
			s.Addresses = append(s.Addresses, address)
		}
	}
	for _, text := range append(requests.MACs, shown.MAC) {
		if mac := canonicalMAC(text); mac != "" && !slices.Contains(s.MACs, mac) {
			s.MACs = append(s.MACs, mac)
		}
	}
	return s
}

// IsEmpty reports whether the container ID is the only claim.
func (s Set) IsEmpty() bool { return len(s.hashes()) == 0 }

// Covers reports whether the set has each of the other's claims.
func (s Set) Covers(other Set) bool {
	return len(Common(other.hashes(), s.hashes())) == len(other.hashes())
}

// Shares reports whether the sets have a claim besides the container ID in common.
func (s Set) Shares(other Set) bool {
	return s.SharesName(other) || s.SharesAddress(other) || s.SharesDevice(other) || len(Common(s.MACs, other.MACs)) > 0
}

// SharesID reports whether the sets have one container ID. That is a clash only between two namespaces.
func (s Set) SharesID(other Set) bool {
	return s.ContainerID != "" && s.ContainerID == other.ContainerID
}

// SharesAddress reports whether the sets have an address in common.
func (s Set) SharesAddress(other Set) bool { return len(Common(s.Addresses, other.Addresses)) > 0 }

// SharesDevice reports whether the sets have a device ID in common.
func (s Set) SharesDevice(other Set) bool { return len(Common(s.Devices, other.Devices)) > 0 }

// SharesName reports whether the sets are one pod name's, on one network and ifname.
func (s Set) SharesName(other Set) bool {
	return s.Pod != "" && s.Pod == other.Pod && s.Network == other.Network && s.IfName == other.IfName
}

// Owner names the set's pod in a message.
func (s Set) Owner() string {
	if s.Pod == "" {
		return "container " + s.ContainerID
	}
	return "pod " + s.Pod + " (container " + s.ContainerID + ")"
}

// Common returns the items of a that b has too.
func Common[T comparable](a, b []T) []T {
	return slices.DeleteFunc(slices.Clone(a), func(item T) bool { return !slices.Contains(b, item) })
}

// A Result is what a CNI result of any version says about one ifname.
type Result struct {
	Version   string
	Addresses []netip.Addr
	// HasLink is set if it lists the ifname in a sandbox, or is too old to list any.
	HasLink      bool
	MAC, Sandbox string
}

// ParseResult takes what it can read.
func ParseResult(data json.RawMessage, ifname string) (r Result) {
	var fields struct {
		CNIVersion string
		Interfaces []struct{ Name, MAC, Sandbox string }
		IPs        []struct{ Address string }
		IP4, IP6   struct{ IP string }
	}
	_ = json.Unmarshal(data, &fields)
	r.Version, r.HasLink = fields.CNIVersion, fields.IP4.IP+fields.IP6.IP != ""
	texts := []string{fields.IP4.IP, fields.IP6.IP}
	for _, ip := range fields.IPs {
		texts = append(texts, ip.Address)
	}
	for _, text := range texts {
		if address, valid := parseAddress(text); valid {
			r.Addresses = append(r.Addresses, address)
		}
	}
	for _, link := range fields.Interfaces {
		if link.Name == ifname && link.Sandbox != "" {
			r.HasLink, r.MAC, r.Sandbox = true, canonicalMAC(link.MAC), link.Sandbox
		}
	}
	return r
}

// Includes reports whether the result has the record's, to which later plugins may have added.
func (r Result) Includes(rec *state.Record) bool {
	ours := ParseResult(rec.Result, rec.IfName)
	if len(ours.Addresses) == 0 {
		return r.MAC == ours.MAC
	}
	return len(Common(ours.Addresses, r.Addresses)) == len(ours.Addresses)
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
