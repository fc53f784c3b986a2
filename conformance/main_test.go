// Package conformance tests the built binary from outside, against the real
// plugins, on throw-away nodes. Run it with `make test`.
package conformance

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"cni-ledger/conformance/fault"
	"cni-ledger/conformance/node"
)

func TestMain(m *testing.M) { node.Main(m) }

type (
	Node  = node.Node
	Pod   = node.Pod
	Fault = fault.Fault
	keys  = map[string]any
)

const (
	ipam       = `"ipam":{"type":"host-local","subnet":"10.88.0.0/24"}`
	bridge     = `{"type":"bridge","bridge":"cni0","isGateway":true,` + ipam + `}`
	masqBridge = `{"type":"bridge","bridge":"cni0","isGateway":true,"ipMasq":true,` + ipam + `}`
	portmap    = `{"type":"portmap","capabilities":{"portMappings":true}}`
	firewall   = `{"type":"firewall","backend":"iptables"}`
	tuning     = `{"type":"tuning","sysctl":{"net.ipv4.conf.IFNAME.arp_filter":"1"}}`
	noopA      = `{"type":"noop-a"}`
	noopB      = `{"type":"noop-b"}`
	noopC      = `{"type":"noop-c"}`

	portMappings = `{"portMappings":[{"hostPort":8080,"containerPort":80,"protocol":"tcp"}]}`
)

var (
	broken = Fault{Error: "injected fault"}
	hangs  = Fault{Script: "exec sleep infinity"}
	// noReaper is a config under which only the calls that a test makes do any work.
	noReaper = keys{"reaper": false}
	goesOn   = keys{"reaper": false, "onDelError": "continue"}
)

func hostDevice(device string) string {
	return fmt.Sprintf(`{"type":"host-device","device":%q,"ipam":{"type":"host-local","subnet":"10.89.0.0/24"}}`, device)
}

func raw(text string) json.RawMessage { return json.RawMessage(text) }

func encode(value any) string {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return string(data)
}

func decode[T any](text string) (value T) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&value); err != nil {
		panic(fmt.Sprintf("%v in %q", err, text))
	}
	return value
}

// ledger returns the ledger's entry as it stands in a conflist.
func ledger(options keys, delegates ...string) string {
	entry := keys{"type": "cni-ledger", "delegates": raw("[" + strings.Join(delegates, ",") + "]")}
	if slices.Contains(delegates, portmap) {
		entry["capabilities"] = keys{"portMappings": true}
	}
	maps.Copy(entry, options)
	return encode(entry)
}

// entry returns the ledger's entry as a runtime passes it, on the network "pods".
func entry(options keys, delegates ...string) string {
	injected := keys{"name": "pods", "cniVersion": "1.1.0"}
	if slices.Contains(delegates, portmap) {
		injected["runtimeConfig"] = raw(portMappings)
	}
	maps.Copy(injected, options)
	return ledger(injected, delegates...)
}

// with returns a JSON object with some keys replaced, or removed by nil.
func with(object string, changes keys) string {
	merged := decode[keys](object)
	maps.Copy(merged, changes)
	maps.DeleteFunc(merged, func(_ string, value any) bool { return value == nil })
	return encode(merged)
}

func conflist(version, name string, plugins ...string) string {
	return fmt.Sprintf(`{"cniVersion":%q,"name":%q,"plugins":[%s]}`, version, name, strings.Join(plugins, ","))
}

const podsFile = node.ConfDir + "/10-pods.conflist"

// network writes the conflist "pods", and returns a function that runs cnitool on it.
func network(n *Node, plugins ...string) func(verb string, pod Pod) node.Result {
	n.Write(podsFile, conflist("1.1.0", "pods", plugins...))
	return func(verb string, pod Pod) node.Result {
		return n.Exec(n.CNITool(verb, "pods", pod, "CAP_ARGS="+portMappings))
	}
}

// plain calls a real plugin with no ledger.
func plain(n *Node, verb, name, plugin string, pod Pod) node.Result {
	cmd := node.Command(verb, with(plugin, keys{"name": name, "cniVersion": "1.1.0"}), pod)
	cmd.Path = node.BinDir + "/" + decode[keys](plugin)["type"].(string)
	cmd.Args = []string{cmd.Path}
	return n.Exec(cmd)
}

// each runs body once for each case, on a node of its own.
func each[T any](t *testing.T, cases map[string]T, body func(n *Node, c T)) {
	if !node.Inside() {
		t.Parallel()
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) { node.Run(t, func(n *Node) { body(n, c) }) })
	}
}

func only(calls []fault.Call, plugin, verb string) []fault.Call {
	return slices.DeleteFunc(slices.Clone(calls), func(call fault.Call) bool { return call.Plugin != plugin || call.Verb != verb })
}

func events(n *Node) string { return n.Read(node.DataDir + "/events.log") }
