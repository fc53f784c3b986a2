package guard

import (
	"testing"
	"time"

	"cni-ledger/internal/liveness"
	"cni-ledger/internal/node"
	"cni-ledger/internal/node/kernel"
	"cni-ledger/internal/node/nodetest"
	"cni-ledger/state"
)

// addInProgress starts an ADD for the container "old", in a new namespace.
func addInProgress(n *nodetest.Node) {
	n.All = append(n.All, node.Namespace{ID: kernel.ID{Inode: 7, Cookie: 7}, Path: "/run/netns/next", Named: true})
	n.InCalls, n.AddNetns = map[string]string{"old": "ADD"}, "/run/netns/next"
}

// TestWhatALateDelCanReach has a plugin that is known to be safe, and so waits for the least.
func TestWhatALateDelCanReach(t *testing.T) {
	type scene struct {
		*nodetest.Node
		*Question
		rec *state.Record
		// old is the namespace that the record had.
		old node.Namespace
	}
	withID := func(s scene, network, ifname string) *node.Entry {
		e := s.Start("next", "db", "10.0.0.3")
		e.Key = state.Key{Network: network, ContainerID: "old", IfName: ifname}
		return e
	}
	move := func(s scene) *node.Entry {
		e := s.Start("next", "db", "10.0.0.3")
		s.All[len(s.All)-1].Links, s.Entries = s.old.Links, s.Entries[:1]
		s.MayHaveMoved = true
		return e
	}
	for name, c := range map[string]struct {
		change func(scene)
		want   string
	}{
		"its ID, on another network":  {func(s scene) { withID(s, "fast", "eth0") }, "wait"},
		"its ID, with another ifname": {func(s scene) { withID(s, "pods", "net1") }, "wait"},
		"its ID, but only loopback":   {func(s scene) { withID(s, "lo", "lo") }, "send"},
		"its ID, but only Multus's":   {func(s scene) { withID(s, "multus", "eth0").RunsNetworks = true }, "send"},
		"its ID, and dead too":        {func(s scene) { s.Kill(withID(s, "fast", "eth0")) }, "send"},
		"its ID, kept by a mount":     {func(s scene) { s.Rehold(withID(s, "fast", "eth0"), kernel.ByMount) }, "wait"},
		"its ID, kept open": {func(s scene) {
			s.Rehold(withID(s, "fast", "eth0"), kernel.ByDescriptor)
		}, "wait"},
		"its ID, in its own namespace": {func(s scene) {
			withID(s, "fast", "net1")
			s.All[0].ID = s.old.ID
		}, "send"},
		"its key, kept by a descriptor": {func(s scene) {
			s.Entries = nil
			e := withID(s, "pods", "eth0")
			e.Written = e.Written.Add(time.Minute)
			s.Rehold(e, kernel.ByDescriptor)
		}, "drop"},
		"its address, kept by a descriptor": {func(s scene) {
			s.Rehold(s.Start("next", "db", "10.0.0.2"), kernel.ByDescriptor)
		}, "send without [10.0.0.2]"},

		"a new ADD needs its key": {func(s scene) {
			withID(s, "fast", "eth0")
			s.MakesWay = true
		}, "send"},
		"the same, on its network": {func(s scene) {
			withID(s, "pods", "net1")
			s.MakesWay = true
		}, "wait"},

		"an ADD with its ID": {func(s scene) { addInProgress(s.Node) }, "wait"},
		"our own ADD": {func(s scene) {
			addInProgress(s.Node)
			s.InOwnAdd = true
		}, "send"},
		"a daemon of its old ADD": {func(s scene) {
			s.InCalls, s.AddNetns = map[string]string{"old": "ADD"}, s.old.Path
		}, "send"},

		"its link has moved":          {func(s scene) { move(s) }, "wait"},
		"to where a descriptor holds": {func(s scene) { s.Rehold(move(s), kernel.ByDescriptor) }, "wait"},
		"and that namespace has gone": {func(s scene) { s.Kill(move(s)) }, "send"},
		"and its own entry has gone": {func(s scene) {
			move(s)
			s.Entries, s.Bypassed = nil, true
		}, "wait"},
		"and the runtime sends DEL": {func(s scene) {
			move(s)
			s.Late, s.ExtraAddresses = false, true
		}, "send"},
		"or behind a covered mount": {func(s scene) {
			move(s)
			s.All[0].Links, s.All[0].Covered = nil, true
		}, "wait in doubt"},
		"only its MAC is elsewhere": {func(s scene) {
			move(s)
			s.All[0].Links = []kernel.Link{{Name: "eth0", MAC: s.old.Links[0].MAC}}
		}, "send"},
		"a successor has its MAC and address": {func(s scene) {
			s.Start("next", "db", "10.0.0.2")
			s.All[0].Links, s.MayHaveMoved = s.old.Links, true
		}, "send without [10.0.0.2]"},
	} {
		n := &nodetest.Node{Booted: time.Now().Add(-24 * time.Hour)}
		entry := n.Start("old", "web-0", "10.0.0.2")
		s := scene{n, &Question{Late: true, Safe: true}, n.Record(entry), n.All[0]}
		n.Kill(entry)
		c.change(s)
		o := liveness.Observer{Store: state.Store{DataDir: t.TempDir(), RunDir: t.TempDir()}, Node: n}
		if got := s.Ask(o, s.rec).String(); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
