package netconf

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"cni-ledger/plugin/delegate"
	"cni-ledger/state"
)

// Describe names a delegate in a message.
func Describe(position int, d state.Delegate) string {
	return fmt.Sprintf("delegates[%d] (%s)", position, d.Type)
}

func capabilitiesOf(d state.Delegate) map[string]bool { return keysOf(d.Config).capabilities() }

// IPAMOf returns the type of the delegate's IPAM plugin, or "".
func IPAMOf(d state.Delegate) string { return keysOf(d.Config).child("ipam").text("type") }

// ChainVersion returns the chain's cniVersion.
func ChainVersion(chain *state.Chain) string { return cmp.Or(chain.CNIVersion, "0.1.0") }

// VersionOf returns the cniVersion that the delegate is called with.
func VersionOf(chain *state.Chain, d state.Delegate) string {
	return cmp.Or(d.CNIVersion, ChainVersion(chain))
}

// AtLeast compares two versions of the specification.
func AtLeast(version, least string) bool {
	known := SpecVersions.SupportedVersions()
	return slices.Index(known, version) >= slices.Index(known, least)
}

// configOf returns what libcni would give the delegate in a plain list, short of prevResult.
func configOf(network string, chain *state.Chain, d state.Delegate) state.Object {
	config := state.Object{}
	maps.Copy(config, d.Config)
	maps.Copy(config, chain.Inherited)
	config["name"] = quote(network)
	config["cniVersion"] = quote(cmp.Or(d.CNIVersion, chain.CNIVersion))
	if own := keysOf(d.Config).child("args"); own.object != nil && chain.Inherited["args"] != nil {
		config["args"] = mergeArgs(own, keysOf(chain.Inherited).child("args"))
	}
	runtimeConfig := state.Object{}
	for capability, wanted := range capabilitiesOf(d) {
		if value, given := chain.RuntimeConfig[capability]; wanted && given {
			runtimeConfig[capability] = value
		}
	}
	if len(runtimeConfig) > 0 {
		config["runtimeConfig"] = encode(runtimeConfig)
	}
	return config
}

// DelegateConfig returns the config that a record's delegate gets, short of prevResult.
func DelegateConfig(rec *state.Record, position int) state.Object {
	return configOf(rec.Network, &rec.Chain, rec.Chain.Delegates[position])
}

// mergeArgs follows Multus, whose args.cni override a plugin's own, key by key.
func mergeArgs(own, inherited *keyReader) json.RawMessage {
	merged, cni := state.Object{}, state.Object{}
	maps.Copy(merged, inherited.object)
	maps.Copy(merged, own.object)
	maps.Copy(cni, own.child("cni").object)
	maps.Copy(cni, inherited.child("cni").object)
	if len(cni) > 0 {
		merged["cni"] = encode(cni)
	}
	return encode(merged)
}

// InVersionOf converts a result in the chain's version for one delegate.
func InVersionOf(chain *state.Chain, d state.Delegate, result json.RawMessage) (json.RawMessage, error) {
	if result == nil || VersionOf(chain, d) == ChainVersion(chain) {
		return result, nil
	}
	return delegate.ConvertResult(result, ChainVersion(chain), VersionOf(chain, d))
}

func quote(text string) json.RawMessage {
	quoted, _ := json.Marshal(text)
	return quoted
}

// Parts encodes an object without copying or checking its values again: one
// large value may go to each of 64 delegates. Keys with a nil value are left out.
func Parts(object state.Object) [][]byte {
	encoded, separator := [][]byte{[]byte("{")}, ""
	for _, key := range slices.Sorted(maps.Keys(object)) {
		if object[key] != nil {
			encoded = append(encoded, []byte(separator+string(quote(key))+":"), object[key])
			separator = ","
		}
	}
	return append(encoded, []byte("}"))
}

func encode(object state.Object) json.RawMessage { return bytes.Join(Parts(object), nil) }

// SameChain reports whether two chains would give their delegates the same input.
func SameChain(a, b *state.Chain) bool {
	return slices.EqualFunc(a.Delegates, b.Delegates, func(x, y state.Delegate) bool {
		return maps.EqualFunc(configOf("", a, x), configOf("", b, y), sameJSON)
	})
}

func sameJSON(a, b json.RawMessage) bool {
	decode := func(data []byte) (value any) {
		decoder := json.NewDecoder(bytes.NewReader(data))
		decoder.UseNumber()
		_ = decoder.Decode(&value)
		return value
	}
	return bytes.Equal(a, b) || reflect.DeepEqual(decode(a), decode(b))
}

// DevicesOf lists the device IDs that reach any delegate.
func DevicesOf(chain *state.Chain) (devices []string) {
	for _, d := range chain.Delegates {
		devices = append(devices, cmp.Or(keysOf(chain.Inherited).text("deviceID"), keysOf(d.Config).text("deviceID")))
	}
	if len(chain.Delegates) > 0 {
		devices = append(devices, keysOf(chain.RuntimeConfig).text("deviceID"))
	}
	slices.Sort(devices)
	return slices.DeleteFunc(slices.Compact(devices), func(id string) bool { return id == "" })
}
