package netconf

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"cni-ledger/state"
)

// Requests are what a chain asks for by name, known before any delegate runs.
type Requests struct{ Devices, Addresses, MACs []string }

// RequestsOf follows the CNI conventions for devices, static addresses and MACs.
func RequestsOf(chain *state.Chain, cniArgs string) (r Requests) {
	shared, runtime := keysOf(chain.Inherited), keysOf(chain.RuntimeConfig)
	sources := []*keyReader{runtime, shared.child("args").child("cni")}
	for _, d := range chain.Delegates {
		own := keysOf(d.Config)
		sources = append(sources, own, own.child("args").child("cni"), own.child("runtimeConfig"))
		r.Devices = append(r.Devices, runtime.text("deviceID"), own.child("runtimeConfig").text("deviceID"))
		for _, key := range append([]string{"deviceID", "pciBusID"}, TraitsOf(d.Type).DeviceKeys...) {
			r.Devices = append(r.Devices, cmp.Or(shared.text(key), own.text(key)))
		}
		for _, static := range readKey[[]struct{ Address string }](own.child("ipam"), "addresses", "", nil) {
			r.Addresses = append(r.Addresses, static.Address)
		}
	}
	for _, source := range sources {
		r.Addresses = append(r.Addresses, readKey[[]string](source, "ips", "", nil)...)
		r.MACs = append(r.MACs, source.text("mac"))
	}
	for pair := range strings.SplitSeq(cniArgs, ";") {
		switch key, value, _ := strings.Cut(pair, "="); key {
		case "IP":
			r.Addresses = append(r.Addresses, strings.Split(value, ",")...)
		case "MAC":
			r.MACs = append(r.MACs, value)
		}
	}
	return Requests{distinct(r.Devices), distinct(r.Addresses), distinct(r.MACs)}
}

func distinct(values []string) []string {
	slices.Sort(values)
	return slices.DeleteFunc(slices.Compact(values), func(value string) bool { return value == "" })
}

// Flatten returns the plugins of a whole network config, as a runtime caches
// it, with the ledger's delegates among them.
func Flatten(config []byte) (chain state.Chain, wrapped bool) {
	var root state.Object
	_ = json.Unmarshal(config, &root)
	for _, plugin := range readKey(keysOf(root), "plugins", "", []state.Object{root}) {
		wrapped = wrapped || keysOf(plugin).text("type") == Type
		for _, object := range append(readKey[[]state.Object](keysOf(plugin), "delegates", "", nil), plugin) {
			chain.Delegates = append(chain.Delegates, state.Delegate{Type: keysOf(object).text("type"), Config: object})
		}
	}
	return chain, wrapped
}

// LikelyOwner guesses which delegate makes the link: the first with an IPAM or a device.
func LikelyOwner(chain *state.Chain) int {
	return max(0, slices.IndexFunc(chain.Delegates, func(d state.Delegate) bool {
		return IPAMOf(d) != "" || len(RequestsOf(&state.Chain{Delegates: []state.Delegate{d}}, "").Devices) > 0
	}))
}
