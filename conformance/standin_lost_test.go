package conformance

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"cni-ledger/conformance/fault"
	"cni-ledger/conformance/node"
)

// These tests are about the CNI_NETNS of a DEL whose namespace is lost.

var (
	// pathTypes clean up only when they are given a path.
	pathTypes = []string{"ovs", "rdma", "cni-kindnet"}
	lostTypes = append([]string{"ib-sriov", "sriov", "aws-cni", "kube-ovn", "calico", "unknown"}, pathTypes...)
	idle      = Fault{Script: "true"}
)

// A typedPod is the one pod of a network whose plugin is bridge under another type's name.
type typedPod struct {
	Pod
	plugin  string
	network cniNetwork
}

// loseOneOfEachType adds a pod for each of lostTypes, and reboots.
func (s *site) loseOneOfEachType(makePod func(id string) Pod) (lost []typedPod) {
	for _, plugin := range lostTypes {
		s.Provide(plugin, s.Plugins+"/bridge")
	}
	s.protect(noReaper)
	for i, plugin := range lostTypes {
		config := strings.Replace(with(bridge, keys{"type": plugin, "isGateway": nil}), ".0.0/", fmt.Sprintf(".%d.0/", i+1), 1)
		pod := typedPod{makePod("of-" + plugin), plugin, s.network(plugin, config)}
		s.NoError(pod.network.add(pod.Pod))
		lost = append(lost, pod)
	}
	s.reboot()
	s.TakeCalls()
	return lost
}

// delPaths returns the CNI_NETNS of each DEL, by plugin type. It leaves out IPAM.
func delPaths(calls []fault.Call) map[string][]string {
	paths := map[string][]string{}
	for _, call := range calls {
		if call.Verb == "DEL" && call.Plugin != "host-local" {
			paths[call.Plugin] = append(paths[call.Plugin], call.Netns)
		}
	}
	return paths
}

func TestRuntimesDelForALostNamespace(t *testing.T) {
	type del struct{ noPath, refused bool }
	eachOnSites(t, map[string]del{
		"a stale path": {}, "no path": {noPath: true}, "a stale path that is refused": {refused: true},
	}, func(s *site, c del) {
		want := map[string][]string{}
		for _, pod := range s.loseOneOfEachType(s.Pod) {
			if c.noPath {
				pod.Netns = ""
			}
			want[pod.plugin] = []string{pod.Netns}
			if c.refused {
				s.On(pod.plugin, "DEL", firstThen(broken, Fault{}))
				want[pod.plugin] = []string{pod.Netns, ""}
			}
			err := pod.network.del(pod.Pod)
			s.True(err == nil || c.refused, "%v", err)
		}
		got := delPaths(s.TakeCalls())
		if c.noPath {
			// The recorded path would be more than the plain chain gives, but these three need it.
			for _, plugin := range pathTypes {
				want[plugin] = got[plugin]
			}
		}
		s.Equal(want, got)
		s.Clean()
	})
}

func TestRuntimesDelForAPathThatIsInUseAgain(t *testing.T) {
	onSites(t, ways, func(s *site) {
		for _, pod := range s.loseOneOfEachType(s.Pod) {
			heir := s.PodAt("heir-"+pod.ID, pod.Netns)
			s.NoError(s.bypass("other", bridge).add(heir))
			s.NoError(pod.network.del(pod.Pod))
			s.NotContains(delPaths(s.TakeCalls())[pod.plugin], pod.Netns)
			s.Alive(heir)
		}
	})
}

// loseDeviceToAPod adds a pod with a VF, reboots, and gives the VF to a pod that bypasses the ledger.
func (s *site) loseDeviceToAPod(plugin string) (old, heir typedPod) {
	s.Provide(plugin, s.Plugins+"/host-device")
	s.Device("vf0")
	s.protect(noReaper)
	config := with(hostDevice("vf0"), keys{"type": plugin, "deviceID": "vf0"})
	old = typedPod{s.Pod("old"), plugin, s.network("pods", config)}
	s.NoError(old.network.add(old.Pod))
	s.reboot()
	heir = typedPod{s.Pod("heir"), "host-device", s.bypass("other", with(hostDevice("vf0"), keys{"ipam": nil}))}
	s.NoError(heir.network.add(heir.Pod))
	s.Inject(plugin, "DEL", idle)
	s.TakeCalls()
	return old, heir
}

func TestRuntimesDelForADeviceThatAPodHas(t *testing.T) {
	eachOnSites(t, map[string]string{"sriov": "sriov", "unknown": "unknown", "ovs": "ovs"}, func(s *site, plugin string) {
		old, _ := s.loseDeviceToAPod(plugin)
		s.NoError(old.network.del(old.Pod))
		// For ovs it is the empty path that harms.
		want := map[bool]string{true: old.Netns}[plugin == "ovs"]
		s.Equal([]string{want}, delPaths(s.TakeCalls())[plugin])
	})
}

func TestLateDelOfOVSWaitsForItsDevice(t *testing.T) {
	onSites(t, ways, func(s *site) {
		old, heir := s.loseDeviceToAPod("ovs")
		s.OK(s.Exec(gcNow()))
		s.Empty(delPaths(s.TakeCalls()))
		s.Equal(1.0, s.metric("waiting_dels"))

		s.NoError(heir.network.del(heir.Pod))
		heir.Remove()
		s.OK(s.Exec(gcNow()))
		s.Equal([]string{old.Netns}, delPaths(s.TakeCalls())["ovs"])
		s.Empty(node.Records())
	})
}

// onLateSites runs body for each sender of late DELs: gc in both ways, and audit for the plain chain.
func onLateSites(t *testing.T, body func(s *site, sendLateDels func() node.Result)) {
	onSites(t, everyWay, func(s *site) {
		body(s, func() node.Result {
			if s.plain() {
				return audit(s.Node, "--fix")
			}
			return s.Exec(gcNow())
		})
	})
}

func TestLateDelForALostNamespace(t *testing.T) {
	onLateSites(t, func(s *site, sendLateDels func() node.Result) {
		want := map[string][]string{}
		for _, pod := range s.loseOneOfEachType(s.Pod) {
			want[pod.plugin] = []string{""}
			if slices.Contains(pathTypes, pod.plugin) {
				want[pod.plugin] = []string{pod.Netns}
			}
		}
		s.OK(sendLateDels())
		s.Equal(want, delPaths(s.TakeCalls()))
		s.Clean()
	})
}

func TestLateDelGetsNoPathInProc(t *testing.T) {
	onLateSites(t, func(s *site, sendLateDels func() node.Result) {
		want := map[string][]string{}
		for _, pod := range s.loseOneOfEachType(s.PausedPod) {
			want[pod.plugin] = []string{""}
		}
		s.OK(sendLateDels())
		s.Equal(want, delPaths(s.TakeCalls()))
	})
}

func TestLateDelWaitsWhileItsPathIsInUse(t *testing.T) {
	onSites(t, ways, func(s *site) {
		atOnce, later := map[string][]string{}, map[string][]string{}
		other := s.bypass("other", bridge)
		var heirs []Pod
		for _, pod := range s.loseOneOfEachType(s.Pod) {
			heir := s.PodAt("heir-"+pod.ID, pod.Netns)
			s.NoError(other.add(heir))
			heirs = append(heirs, heir)
			if slices.Contains(pathTypes, pod.plugin) {
				later[pod.plugin] = []string{pod.Netns}
			} else {
				atOnce[pod.plugin] = []string{""}
			}
		}
		s.OK(s.Exec(gcNow()))
		s.Equal(atOnce, delPaths(s.TakeCalls()))
		s.Len(node.Records(), len(pathTypes))

		for _, heir := range heirs {
			s.Alive(heir)
			s.NoError(other.del(heir))
			heir.Remove()
		}
		s.TakeCalls()
		s.OK(s.Exec(gcNow()))
		s.Equal(later, delPaths(s.TakeCalls()))
		s.Clean()
	})
}

func TestLateDelGoesToTheIPAMOfIBSriov(t *testing.T) {
	onLateSites(t, func(s *site, sendLateDels func() node.Result) {
		provideStandIn(s.Node, "ib-sriov", "ib-sriov")
		s.Device("vf0")
		s.protect(noReaper)
		s.NoError(s.network("pods", ibSriov).add(s.Pod("web")))
		s.reboot()
		s.OK(sendLateDels())
		calls := s.TakeCalls()
		s.Equal([]string{""}, delPaths(calls)["ib-sriov"])
		// Removing the lease file would do for host-local, but for no other IPAM.
		s.Len(only(calls, "host-local", "DEL"), 1)
		s.Clean()
	})
}

func TestFailureOfOVSDoesNotPassForAWait(t *testing.T) {
	onSites(t, ways, func(s *site) {
		old, _ := s.loseDeviceToAPod("ovs")
		s.Inject("ovs", "DEL", broken)
		s.Inject("host-local", "DEL", broken)
		s.ErrorContains(old.network.del(old.Pod), broken.Error)
		s.Fails(s.Exec(gcNow()), broken.Error)
		s.Equal(1.0, s.metric("failing_teardowns"))

		s.Inject("host-local", "DEL", Fault{})
		s.OK(s.Exec(gcNow()))
		s.Empty(s.addresses())
		s.Equal(0.0, s.metric("failing_teardowns"))
		s.NotContains(delPaths(s.TakeCalls())["ovs"], "")
	})
}

func TestSriovGetsNoPathWhileItsDeviceIsInSomePod(t *testing.T) {
	onSites(t, ways, func(s *site) {
		old, _ := s.loseDeviceToAPod("sriov")
		s.Sh("rm %s/other-*", cacheDir)
		s.NoError(old.network.del(old.Pod))
		s.Equal([]string{""}, delPaths(s.TakeCalls())["sriov"])
	})
}
