package conformance

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"cni-ledger/conformance/fault"
	"cni-ledger/conformance/node"
)

// These tests are about when late DELs are sent.

// addPods adds some pods that have no name.
func (s *site) addPods(network cniNetwork, count int) []Pod {
	added := pods(s.Node, "dead", count)
	for _, pod := range added {
		s.NoError(network.add(pod))
	}
	return added
}

func TestLateDelsRunOneAtATime(t *testing.T) {
	type sender struct {
		ipam   string
		reaper bool
	}
	eachOnSites(t, map[string]sender{
		"the reaper's, with whereabouts": {"whereabouts", true},
		"those of gc, with calico-ipam":  {"calico-ipam", false},
	}, func(s *site, c sender) {
		s.Provide(c.ipam, s.Plugins+"/host-local")
		s.protect(keys{"orphanGrace": "1s", "reaper": c.reaper})
		dead := s.addPods(s.network("pods", strings.Replace(bridge, "host-local", c.ipam, 1)), 4)
		var dels crowd
		s.On(c.ipam, "DEL", func(call fault.Call) Fault {
			dels.join(call)
			// Slow enough for two to meet, if they are let.
			return Fault{Script: `sleep 0.5; exec "$REAL"`}
		})
		for _, pod := range dead {
			pod.Remove()
		}
		if !c.reaper {
			s.OK(s.Exec(gcNow()))
			s.Empty(node.Records())
		}
		s.AwaitClean()
		_, atOnce := dels.count()
		s.Equal(1, atOnce, "late DELs at once")
	})
}

func TestLateDelsYieldToTheirNetworksAdd(t *testing.T) {
	onSites(t, ways, func(s *site) {
		s.protect(eager)
		busy := s.network("pods", bridge)
		quiet := s.network("quiet", strings.NewReplacer("10.88.", "10.89.", "cni0", "cni1").Replace(bridge))
		dead, elsewhere, pod := s.addPods(busy, 3), s.Pod("elsewhere"), s.Pod("new")
		s.NoError(quiet.add(elsewhere))
		gate, added := s.Hold("bridge", "ADD"), make(chan error, 1)
		go func() { added <- busy.add(pod) }()
		gate.Reached()

		for _, pod := range dead {
			pod.Remove()
		}
		s.Await("the dead pods' links are down", func() bool { return len(node.Answering()) == 0 })
		// This pod dies a grace period later, so its DEL shows that the others' turn has come.
		elsewhere.Remove()
		s.Await("the other network's pod has gone", func() bool { return !slices.Contains(s.addresses(), elsewhere.ID) })
		s.Equal([]string{elsewhere.ID}, containersOf(only(s.TakeCalls(), "bridge", "DEL")))

		// A predecessor's DEL does not yield, or its successor would wait for it in turn.
		heir := s.PodAt(dead[0].ID, "/run/netns/heir")
		s.NoError(busy.add(heir))
		s.Equal([]string{heir.ID}, containersOf(only(s.TakeCalls(), "bridge", "DEL")))
		s.NoError(busy.del(heir))

		gate.Open()
		s.NoError(node.Receive(s.Node, added))
		s.awaitOnly(pod)
	})
}

// containersOf returns the container IDs of the calls, sorted and each once.
func containersOf(calls []fault.Call) (ids []string) {
	for _, call := range calls {
		ids = append(ids, call.ContainerID)
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

func TestAddTriesPredecessorsThatAreBackingOff(t *testing.T) {
	onSites(t, ways, func(s *site) {
		s.backend = calicoStandIn(s.Node)
		s.protect(noReaper)
		pods := s.network("pods", calico.plugin)
		s.refuseToken(true)
		for i := range 4 {
			sandbox := s.sandbox(fmt.Sprint("try", i), "web")
			s.TakeCalls()
			s.Error(pods.add(sandbox))
			tried := containersOf(only(s.TakeCalls(), "calico", "DEL"))
			tried = slices.DeleteFunc(tried, func(id string) bool { return id == sandbox.ID })
			s.Len(tried, min(i, 1), "it stops at the first predecessor that fails")
			sandbox.Remove()
		}
		s.refuseToken(false)
		s.NoError(pods.add(s.sandbox("last", "web")))
		s.Equal("last\n", s.CLI("list", "-q").Stdout)
	})
}

func TestNamesakesLeaveTheirPredecessorsWhileALateDelRuns(t *testing.T) {
	onSites(t, ways, func(s *site) {
		s.backend = calicoStandIn(s.Node)
		s.protect(noReaper)
		pods := s.network("pods", calico.plugin)
		for _, name := range []string{"a", "b"} {
			old := s.sandbox("old-"+name, name)
			s.NoError(pods.add(old))
			old.Remove()
		}
		first, second := s.sandbox("heir-a", "a"), s.sandbox("heir-b", "b")
		gate, added := s.Hold("calico", "DEL"), make(chan error, 1)
		go func() { added <- pods.add(first) }()
		gate.Reached()
		s.NoError(pods.add(second))
		s.Equal([]string{"old-a"}, containersOf(only(s.TakeCalls(), "calico", "DEL")))
		gate.Open()
		s.NoError(node.Receive(s.Node, added))
		s.OK(s.Exec(gcNow()))
		s.Equal([]string{first.ID, second.ID}, s.addresses())
		s.serves(second)
	})
}
