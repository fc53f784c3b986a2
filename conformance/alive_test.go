package conformance

import (
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"cni-ledger/conformance/node"
)

func gcNow(prefix ...string) *exec.Cmd {
	cmd := exec.Command(node.Ledger, "gc", "--grace", "0")
	if prefix == nil {
		return cmd
	}
	return node.Through(cmd, prefix...)
}

// TestLivePodIsNotTakenForDead makes a live pod look dead in one way at a time.
// Each case returns the pod as it can still be reached.
func TestLivePodIsNotTakenForDead(t *testing.T) {
	config := entry(keys{"orphanGrace": "0s"}, bridge)
	viaProcess := func(n *Node, pod Pod) Pod {
		return pod.At("/proc/" + encode(n.Occupy(pod).Process.Pid) + "/ns/net")
	}
	inMounts := func(n *Node, script string) {
		n.OK(n.Exec(gcNow("unshare", "--mount", "sh", "-ec", script+`; exec "$@"`, "-")))
	}
	each(t, map[string]func(*Node, Pod) Pod{
		"no process is in it": func(_ *Node, pod Pod) Pod { return pod },
		"its path is gone": func(n *Node, pod Pod) Pod {
			defer pod.Remove()
			return viaProcess(n, pod)
		},
		"its path and its pin are gone": func(n *Node, pod Pod) Pod {
			defer n.Sh("umount %s %s", pod.Netns, node.Pins()[0])
			return viaProcess(n, pod)
		},
		"only a thread is in it": func(n *Node, pod Pod) Pod {
			thread := make(chan int)
			go n.In(pod, func() { thread <- syscall.Gettid(); select {} })
			defer pod.Remove()
			return pod.At("/proc/" + encode(node.Receive(n, thread)) + "/ns/net")
		},
		"it was added again by another path": func(n *Node, pod Pod) Pod {
			n.Sh("touch /run/netns/alias; mount --bind %s /run/netns/alias", pod.Netns)
			n.OK(n.Call("ADD", config, pod.At("/run/netns/alias")))
			pod.Remove()
			return pod.At("/run/netns/alias")
		},
		"its pin is gone":       func(n *Node, pod Pod) Pod { n.Sh("umount %s", node.Pins()[0]); return pod },
		"runDir is wiped":       func(n *Node, pod Pod) Pod { n.Sh("umount %s; rm -r %s", node.Pins()[0], node.RunDir); return pod },
		"dataDir is wiped":      func(n *Node, pod Pod) Pod { n.Sh("rm -r %s", node.DataDir); return pod },
		"the boot ID differs":   func(n *Node, pod Pod) Pod { n.NewBootID(); return pod },
		"its record is emptied": func(n *Node, pod Pod) Pod { n.Sh("truncate -s 0 %s", node.Records()[0]); return pod },
		"its progress is cut off": func(n *Node, pod Pod) Pod {
			n.Sh("truncate -s $(head -n 2 %s | wc -c) %[1]s", node.Records()[0])
			return pod
		},
		"the boot ID is unreadable": func(n *Node, pod Pod) Pod {
			n.Sh("umount %s; mount --bind /dev/null /proc/sys/kernel/random/boot_id", node.Pins()[0])
			return pod
		},
		"its directory is covered": func(n *Node, pod Pod) Pod {
			n.Sh("mkdir /run/under; mount --rbind /run/netns /run/under; mount --make-rprivate /run/under; mount -t tmpfs tmpfs /run/netns")
			return pod.At("/run/under/web")
		},
		"gc sees another directory": func(n *Node, pod Pod) Pod { inMounts(n, "mount -t tmpfs tmpfs /run/netns"); return pod },
		"gc sees a plain file":      func(n *Node, pod Pod) Pod { inMounts(n, "umount "+pod.Netns); return pod },
		"gc sees neither path nor pin": func(n *Node, pod Pod) Pod {
			inMounts(n, "mount -t tmpfs tmpfs /run/netns; mount -t tmpfs -o mode=700 tmpfs "+node.RunDir)
			return pod
		},
		"gc sees other processes": func(n *Node, pod Pod) Pod {
			reachable := viaProcess(n, pod)
			pod.Remove()
			n.OK(n.Exec(gcNow("unshare", "--pid", "--fork", "--mount-proc")))
			return reachable
		},
		"GC has no list": func(n *Node, pod Pod) Pod {
			n.OK(n.Call("GC", config, Pod{}))
			n.OK(n.Call("GC", with(config, keys{"cni.dev/valid-attachments": raw("null")}), Pod{}))
			return pod
		},
		"GC has a malformed list": func(n *Node, pod Pod) Pod {
			n.Fails(n.Call("GC", with(config, keys{"cni.dev/valid-attachments": raw(`["web"]`)}), Pod{}), "valid-attachments")
			return pod
		},
		"GC is for another network": func(n *Node, pod Pod) Pod {
			n.OK(n.Call("GC", entry(keys{"name": "other", "cni.dev/valid-attachments": raw("[]")}, noopA), Pod{}))
			return pod
		},
		"GC omits it and its record is damaged": func(n *Node, pod Pod) Pod {
			n.Sh("truncate -s 0 %s", node.Records()[0])
			n.Contains(n.OK(n.Call("GC", with(config, keys{"cni.dev/valid-attachments": raw("[]")}), Pod{})).Stderr, "not forwarded")
			return pod
		},
		"DEL is for another incarnation": func(n *Node, pod Pod) Pod {
			for _, netns := range []string{"/run/netns/gone", n.Pod("other").Netns} {
				n.OK(n.Call("DEL", config, pod.At(netns)))
				n.OK(n.Call("DEL", with(config, keys{"name": "renamed"}), pod.At(netns)))
			}
			return pod
		},
		"DEL is for another incarnation and its record is damaged": func(n *Node, pod Pod) Pod {
			n.Sh("truncate -s 0 %s", node.Records()[0])
			n.OK(n.Call("DEL", config, pod.At("/run/netns/gone")))
			return pod
		},
	}, func(n *Node, disguise func(*Node, Pod) Pod) {
		pod, canary := n.Pod("web"), n.PausedPod("canary")
		n.OK(n.Call("ADD", config, pod))
		pod = disguise(n, pod)
		n.OK(n.Exec(gcNow()))

		// When the reaper has taken the canary, it has looked at the pod too.
		n.OK(n.Call("ADD", entry(keys{"name": "canaries", "orphanGrace": "0s"}, noopA), canary))
		canary.Remove()
		n.Await("the canary is reaped", func() bool { return len(n.List("--network", "canaries")) == 0 })
		n.Alive(pod)
		n.False(slices.ContainsFunc(n.Took(), func(call string) bool { return call == "bridge DEL" || call == "bridge GC" }))
	})
}

func TestAddInFlightIsNotTakenForInterrupted(t *testing.T) {
	node.Run(t, func(n *Node) {
		config, pod := entry(keys{"orphanGrace": "0s"}, bridge, noopA), n.Pod("web")
		gate := n.Hold("noop-a", "ADD")
		add := n.Begin("ADD", config, pod)
		gate.Reached()
		n.Contains(n.OK(n.Exec(gcNow())).Stdout, "in flight")
		n.Contains(n.OK(n.CLI("gc", "--run-dir", "/run/another")).Stdout, "in flight")
		n.OK(n.Call("GC", with(config, keys{"cni.dev/valid-attachments": raw("[]")}), Pod{}))
		n.Contains(string(only(n.TakeCalls(), "bridge", "GC")[0].Stdin), `"containerID":"web"`)
		gate.Open()
		n.OK(add.Wait())
		n.Alive(pod)
	})
}

func TestTeardownFromTheWrongPlaceIsPutOff(t *testing.T) {
	node.Run(t, func(n *Node) {
		config, pod := entry(noReaper, masqBridge), n.Pod("web")
		n.OK(n.Call("ADD", config, pod))
		pod.Remove()
		// Every DEL would succeed there, and the host's rules would stay.
		n.Contains(n.OK(n.Exec(gcNow("unshare", "--net"))).Stdout, "in doubt")
		n.Fails(n.Exec(node.Through(exec.Command(node.Ledger, "release", "web"), "unshare", "--net")), "in doubt")
		n.OK(n.Exec(gcNow()))
		n.Clean()
	})
}

func TestOwedDelSparesAnotherNetworksLink(t *testing.T) {
	other := strings.NewReplacer("cni0", "cni1", "10.88", "10.90").Replace(bridge)
	each(t, map[string]bool{"after a failed DEL": false, "after a killed ADD": true}, func(n *Node, killed bool) {
		config, pod := entry(noReaper, bridge), n.Pod("web")
		if killed {
			gate := n.Hold("bridge", "ADD")
			add := n.Begin("ADD", config, pod)
			gate.Reached()
			add.Kill()
			n.OK(n.Call("ADD", entry(keys{"name": "other", "reaper": false}, other), pod))
		} else {
			n.OK(n.Call("ADD", config, pod))
			n.Inject("bridge", "DEL", Fault{AfterReal: true, Error: "injected fault"})
			n.Fails(n.Call("DEL", config, pod))
			n.Heal()
			n.OK(plain(n, "ADD", "other", other, pod))
		}
		n.Contains(n.OK(n.Exec(gcNow())).Stdout, "torn down")
		n.Alive(pod)
	})
}

func TestSlowDelKeepsOtherNetworksOffItsIfName(t *testing.T) {
	node.Run(t, func(n *Node) {
		config, pod := entry(noReaper, bridge), n.Pod("web")
		n.OK(n.Call("ADD", config, pod))
		n.Sh("nsenter --net=%s ip link delete eth0", pod.Netns)
		gate := n.Hold("bridge", "DEL")
		del := n.Begin("DEL", config, pod)
		gate.Reached()
		add := beginAndBlock(n, node.Command("ADD", entry(keys{"name": "other", "reaper": false}, bridge), pod))
		gate.Open()
		n.OK(del.Wait())
		n.OK(add.Wait())
		n.Alive(pod)
	})
}

func TestDelKilledAfterARebootCannotFreeTheNextAddress(t *testing.T) {
	node.Run(t, func(n *Node) {
		config := entry(noReaper, bridge)
		n.OK(n.Call("ADD", config, n.Pod("web")))
		n.Reboot(false)
		pod, gate := n.Pod("web"), n.Hold("host-local", "DEL")
		del := n.Begin("DEL", config, pod)
		orphan := gate.Reached().PID
		del.Kill()
		n.OK(n.Call("ADD", config, pod))
		n.False(node.Running(orphan))
	})
}

func TestGCInABlindContainerKeepsThePins(t *testing.T) {
	node.Run(t, func(n *Node) {
		pod := n.Pod("web")
		n.OK(n.Call("ADD", entry(nil, bridge), pod))
		n.Await("the reaper has its lock", func() bool { return len(node.Glob(node.RunDir+"/locks/reaper*")) == 1 })
		n.Write("/run/another-boot", "another")
		for _, blind := range []string{
			"mount -t tmpfs tmpfs /var/lib",
			"mount -t tmpfs tmpfs /var/lib; umount " + node.Pins()[0],
			"mount --bind /run/another-boot /proc/sys/kernel/random/boot_id; umount " + node.Pins()[0],
		} {
			script := "umount " + pod.Netns + "; " + blind + `; exec "$@"`
			n.Contains(n.OK(n.Exec(gcNow("unshare", "--mount", "--net", "--pid", "--fork", "--mount-proc", "sh", "-ec", script, "-"))).Stdout, "in doubt")
			n.Len(node.Pins(), 1)
			n.Alive(pod)
		}
	})
}
