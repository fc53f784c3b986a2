package guest

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"

	"cni-ledger/conformance/fault"
	"cni-ledger/conformance/node"
)

var allVFs = []int{0, 1, 2, 3}

// A scenario returns the VFs that no pod has at its end.
type scenario struct {
	name string
	run  func(c *trial) (free []int)
}

var vfScenarios = []scenario{
	{"The namespace is destroyed during a slow DEL of four VFs", destroyedDuringDel},
	{"No DEL comes", noDel},
	{"ADD times out while it waits for its IPAM", func(c *trial) []int { return interruptedAdd(c, c.wrapped) }},
	{"ADD is killed while it waits for its IPAM", func(c *trial) []int { return interruptedAdd(c, false) }},
	{"The workload renames its VF", renamed},
	{"IPAM is down for longer than maxHold", longOutage},
	{"The old DEL keeps failing, and the next pod needs the VF", successor},
	{"After maxHold the VF goes to a pod on an unwrapped network", plainSuccessor},
	{"Two live pods have the deviceID 0", sameDeviceID},
	{"A DEL keeps failing beside a VF of an unwrapped network", unwrappedNeighbour},
}

func TestVFs(t *testing.T) {
	eachTrial(t, func(t *testing.T, c trial) {
		for _, s := range vfScenarios {
			t.Run(s.name, func(t *testing.T) {
				c := c
				c.Node = c.For(t)
				c.reset()
				if free := s.run(&c); free != nil {
					c.report(s.name, free...)
				}
			})
		}
	})
}

func destroyedDuringDel(c *trial) []int {
	pod := c.Pod("web")
	for vf := range vfs {
		c.NoError(c.vf(vf, pod).add())
	}
	c.On("host-local", "DEL", func(fault.Call) fault.Fault { pod.Remove(); return fault.Fault{} })
	for vf := range vfs {
		_ = c.vf(vfs-1-vf, pod).del()
	}
	return allVFs
}

func noDel(c *trial) []int {
	pod := c.Pod("web")
	c.NoError(c.vf(0, pod).add())
	pod.Remove()
	return allVFs
}

// interruptedAdd ends by the ledger's timeout, or else as libcni does at a deadline. One DEL follows.
func interruptedAdd(c *trial, byTimeout bool) []int {
	if byTimeout {
		c.options = `"timeout":"30s",`
	}
	a := c.vf(0, c.Pod("web"))
	reached, end := c.stallIPAM()
	ctx, kill := context.WithCancel(context.Background())
	defer kill()
	failed := make(chan error)
	go func() { failed <- a.addUntil(ctx) }()
	if reached(); !byTimeout {
		kill()
	}
	c.Error(node.Receive(c.Node, failed))
	_ = a.del()
	end()
	a.pod.Remove()
	return allVFs
}

func renamed(c *trial) []int {
	a := c.vf(0, c.Pod("web"))
	c.NoError(a.add())
	c.Sh("nsenter --net=%s sh -ec 'ip link set net1 down; ip link set net1 name mine'", a.pod.Netns)
	_ = a.del()
	a.pod.Remove()
	return allVFs
}

// failingDel leaves a pod whose one DEL has failed, with its IPAM still down for it.
func failingDel(c *trial) attachment {
	a := c.vf(0, c.Pod("old"))
	c.NoError(a.add())
	c.On("host-local", "DEL", func(call fault.Call) fault.Fault { return map[string]fault.Fault{"old": broken}[call.ContainerID] })
	c.Error(a.del())
	return a
}

// outlastHold keeps the namespace until maxHold is over.
func outlastHold(c *trial) {
	c.options = `"maxHold":"20s",`
	old := failingDel(c)
	c.Await("the pin has gone", func() bool { return len(node.Pins()) == 0 })
	old.pod.Remove()
	c.Await("the VF is back", func() bool { return onHost(0) != nil })
}

func (c *trial) healAndRetry() {
	c.Heal()
	c.Await("the owed DELs are done", func() bool { c.CLI("gc"); return len(node.Records()) == 0 })
}

func longOutage(c *trial) []int {
	outlastHold(c)
	c.healAndRetry()
	return allVFs
}

func successor(c *trial) []int {
	failingDel(c).pod.Remove()
	if !c.wrapped {
		c.Await("the VF is back", func() bool { return onHost(0) != nil })
	}
	heir := c.vf(0, c.Pod("heir"))
	if err := heir.add(); err != nil {
		c.harm = append(c.harm, "the next ADD fails")
		c.T.Log(err)
	}
	_ = heir.del()
	heir.pod.Remove()
	c.healAndRetry()
	return allVFs
}

// startPlain gives a VF, on VLAN 200, to a pod that the ledger never sees. The function that it returns checks on that pod.
func startPlain(c *trial, vf int) (check func()) {
	heir := c.on("plain", strings.Replace(c.takes(vf, 200), "10.89", "10.90", 1), false, c.Pod("live"))
	c.NoError(heir.add())
	c.Sh("ip link set %s vf %d vlan 200", pfName, vf) // host-device has no key for it.
	return func() {
		if settings(c.Node, vf).Vlan != 200 || heir.pod.Address() == "" {
			c.harm = append(c.harm, "the live pod lost its VLAN or its VF")
		}
	}
}

func plainSuccessor(c *trial) []int {
	outlastHold(c)
	check := startPlain(c, 0)
	c.healAndRetry()
	check()
	return allVFs[1:]
}

func sameDeviceID(c *trial) []int {
	if c.plugin == "sriov" {
		return nil // Its deviceID is a bus address.
	}
	var both []attachment
	for vf := range 2 {
		plugin := fmt.Sprintf(`{"type":"host-device","deviceID":"0","device":"vf%d",%s}`, vf, ipam)
		both = append(both, c.on("fast", plugin, c.wrapped, c.Pod(fmt.Sprint("pod", vf))))
		c.NoError(both[vf].add())
	}
	for _, a := range both {
		c.NoError(a.del())
		a.pod.Remove()
	}
	return allVFs
}

// unwrappedNeighbour shows that our pin does not keep another network's VF from the kernel's way home.
func unwrappedNeighbour(c *trial) []int {
	old := failingDel(c)
	c.Sh("ip link set vf1 netns %s", old.pod.Netns)
	old.pod.Remove()
	c.Await("both VFs are back", func() bool { return onHost(0) != nil && onHost(1) != nil })
	c.healAndRetry()
	return allVFs
}

func TestBond(t *testing.T) {
	eachTrial(t, func(_ *testing.T, c trial) {
		if c.plugin != "sriov" {
			return
		}
		c.reset()
		pod := c.Pod("web")
		for vf := range 2 {
			c.NoError(c.vf(vf, pod).add())
		}
		bond := `{"type":"bond","mode":"active-backup","failOverMac":1,"miimon":"100","linksInContainer":true,"links":[{"name":"net1"},{"name":"net2"}],` + ipam + `}`
		c.NoError(c.on("bonded", bond, c.wrapped, pod.On("net3")).add())
		c.TakeCalls()
		pod.Remove()
		c.plugin = "bond over sriov"
		c.report("No DEL comes", allVFs...)
		if c.wrapped {
			c.Equal("bond DEL", c.Took()[0])
		}
	})
}

// TestLifeCycle is what runs on each kernel.
func TestLifeCycle(t *testing.T) {
	eachTrial(t, func(_ *testing.T, c trial) {
		c.reset()
		const bridge = `{"type":"bridge","bridge":"cni0","isGateway":true,"ipam":{"type":"host-local","subnet":"10.88.0.0/24"}},{"type":"noop-a"}`
		a := c.on("pods", bridge, c.wrapped, c.Pod("web"))
		c.NoError(a.add())
		c.Alive(a.pod)
		c.NoError(cni.CheckNetworkList(context.Background(), a.list, a.call()))
		c.NoError(a.del())

		c.Inject("noop-a", "ADD", broken)
		c.Error(a.add())
		a.pod.Remove()
		c.Heal()

		a = c.on("pods", bridge, c.wrapped, c.PausedPod("paused"))
		c.NoError(a.add())
		c.Inject("bridge", "DEL", broken)
		a.pod.Remove()
		c.Await("the pod's veth has gone", func() bool { return len(node.Glob("/sys/class/net/veth*")) == 0 })
		c.Heal()

		longOutage(&c)
		release, _ := os.ReadFile("/proc/sys/kernel/osrelease")
		c.plugin = "bridge, host-device"
		c.report("Linux "+strings.Join(strings.Split(string(release), ".")[:2], ".")+": ADD, CHECK, DEL, a failed ADD, no DEL, and maxHold", allVFs...)
	})
}
