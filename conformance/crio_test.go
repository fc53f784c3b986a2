package conformance

import (
	"testing"

	"golang.org/x/sys/unix"

	"cni-ledger/conformance/node"
)

// underCRIO runs body on webChain: plain, wrapped and through shims.
func underCRIO(t *testing.T, body func(n *Node, c *crio, plain bool)) {
	needCRIO(t)
	each(t, map[string]string{"plain": "plain", "wrapped": "wrapped", "shims": "shims"}, func(n *Node, mode string) {
		network(n, webChain...)
		switch mode {
		case "wrapped":
			network(n, ledger(eager, webChain...))
		case "shims":
			n.UseShims(encode(eager))
		}
		body(n, startCRIO(n), mode == "plain")
	})
}

func TestCRIOIsConfined(t *testing.T) {
	needCRIO(t)
	node.Run(t, func(n *Node) {
		confineCRIO(n)
		for _, path := range []string{"/etc", "/var/log", "/sys/kernel", "/proc/sys/vm/overcommit_memory", "/proc/sys/kernel/panic"} {
			n.Error(unix.Access(path, unix.W_OK), "%s is writable", path)
		}
		n.Empty(n.Sh("find /sys/fs/cgroup -mindepth 1 -type d"))
		n.Empty(n.Read("/sys/fs/cgroup/cgroup.procs"))
	})
}

func TestCRIORunsAPod(t *testing.T) {
	underCRIO(t, func(n *Node, c *crio, plain bool) {
		pod := c.run("web")
		n.Alive(pod)
		n.Equal(plain, len(node.Records()) == 0)
		n.NoError(removeSandbox(c, pod.ID))
		n.Clean()
		n.Len(only(n.TakeCalls(), "bridge", "DEL"), 1)
	})
}

// The pod has no process, so only CRI-O's mount says that it lives.
func TestCRIORestartsBesideALivePod(t *testing.T) {
	underCRIO(t, func(n *Node, c *crio, plain bool) {
		pod := c.run("web")
		c.restart()
		if !plain {
			n.OK(n.CLI("gc", "--grace", "0"))
		}
		calls := n.TakeCalls()
		n.NotEmpty(only(calls, "bridge", "GC"))
		n.Empty(only(calls, "bridge", "DEL"))
		n.Alive(pod)
		n.NoError(removeSandbox(c, pod.ID))
		n.Clean()
	})
}

func TestCRIODoesNotRetryAFailedDel(t *testing.T) {
	underCRIO(t, func(n *Node, c *crio, plain bool) {
		pod := c.run("web")
		n.Inject("noop-a", "DEL", broken)
		n.ErrorContains(removeSandbox(c, pod.ID), "injected fault")
		n.Heal()
		n.NoError(removeSandbox(c, pod.ID), "the kubelet's second try")
		if plain {
			n.Len(only(n.TakeCalls(), "noop-a", "DEL"), 1)
			n.Equal("address, NAT rules", leftBehind(n.Leaks()))
			return
		}
		n.AwaitClean()
	})
}

// CRI-O sends GC and then DEL with the stale path. The GC may start a reaper that gets there first.
func TestCRIOAfterAReboot(t *testing.T) {
	underCRIO(t, func(n *Node, c *crio, plain bool) {
		pod := c.run("web")
		c.reboot()
		n.AwaitClean()
		dels := only(n.TakeCalls(), "bridge", "DEL")
		n.NotEmpty(dels)
		if plain {
			n.Equal(pod.Netns, dels[0].Netns)
		}
		n.Alive(c.run("next"))
	})
}
