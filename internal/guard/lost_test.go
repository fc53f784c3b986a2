package guard

import (
	"testing"

	"cni-ledger/internal/netconf"
	"cni-ledger/internal/node/nodetest"
	"cni-ledger/state"
)

func TestPathOfALostNamespace(t *testing.T) {
	const stale, file, proc = "/run/netns/old", "/run/netns/unmounted", "/proc/7/ns/net"
	n := &nodetest.Node{Files: []string{file}}
	reused := n.Start("new", "web", "10.0.0.2").Netns
	typed := func(plugin string) state.Delegate {
		return state.Delegate{Type: plugin, RuntimePath: netconf.TraitsOf(plugin).WantsRuntimePath}
	}
	asking := state.Delegate{Type: "unknown", RuntimePath: true}
	for name, c := range map[string]struct {
		Lost
		want string
	}{
		"the runtime's, as it came":    {Lost{Delegate: typed("unknown"), Given: "old", Recorded: stale}, "old"},
		"the runtime's, in /proc":      {Lost{Delegate: typed("unknown"), Given: proc, Recorded: proc}, proc},
		"the runtime's, empty":         {Lost{Delegate: typed("rdma"), Recorded: stale}, ""},
		"the same, for ovs":            {Lost{Delegate: typed("ovs"), Recorded: stale}, stale},
		"the runtime's, in use again":  {Lost{Delegate: typed("ovs"), Given: reused, Recorded: reused}, ""},
		"the runtime's, for sbr":       {Lost{Delegate: typed("sbr"), Given: stale, Recorded: stale}, ""},
		"the runtime's, a file":        {Lost{Delegate: typed("unknown"), Given: file, Recorded: file}, file},
		"the same, for flannel":        {Lost{Delegate: typed("flannel"), Given: file, Recorded: file}, ""},
		"late, unknown":                {Lost{Delegate: typed("unknown"), Recorded: stale, Late: true}, ""},
		"late, sriov":                  {Lost{Delegate: typed("sriov"), Given: stale, Recorded: stale, Late: true}, ""},
		"late, ovn-kubernetes":         {Lost{Delegate: typed("ovn-k8s-cni-overlay"), Recorded: stale, Late: true}, ""},
		"late, ovs":                    {Lost{Delegate: typed("ovs"), Recorded: stale, Late: true}, stale},
		"late, in /proc":               {Lost{Delegate: typed("ovs"), Recorded: proc, Late: true}, ""},
		"late, in use again":           {Lost{Delegate: typed("ovs"), Recorded: reused, Late: true}, "wait"},
		"the same, by the key's ADD":   {Lost{Delegate: typed("ovs"), Recorded: reused, Late: true, Replaced: true}, ""},
		"late, the config asks for it": {Lost{Delegate: asking, Recorded: stale, Late: true}, stale},
		"the same, but in use again":   {Lost{Delegate: asking, Recorded: reused, Late: true}, ""},
	} {
		got, err := c.Path(n)
		if err != nil {
			got = Ruling{Refusal: err}.String()
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
