package guest

import (
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/containernetworking/cni/libcni"

	"cni-ledger/conformance/node"
)

// These tests come in pairs, with a boot between them.

func TestBeforeThePowerCut(t *testing.T) {
	eachTrial(t, func(_ *testing.T, c trial) {
		c.reset()
		leaving := c.vf(2, c.Pod("leaving"))
		for _, a := range []attachment{c.vf(0, c.Pod("web")), c.vf(3, c.PausedPod("db")), leaving} {
			c.NoError(a.add())
		}
		syscall.Sync() // Those pods have been running for some time.

		gate := c.Hold("host-local", "DEL")
		go func() { _ = leaving.del() }()
		gate.Reached()
		reached, _ := c.stallIPAM()
		arriving := c.vf(1, c.Pod("arriving"))
		go func() { _ = arriving.add() }()
		reached()
		// Any program's sync commits the journal, with the new lease's name but not its content.
		c.Sh("dd if=/dev/zero of=/var/lib/unrelated count=1 conv=fsync")
		c.Report("cut the power")
		select {}
	})
}

func TestAfterThePowerCut(t *testing.T) {
	eachTrial(t, func(_ *testing.T, c trial) {
		resetCard(c.Node)
		c.Len(node.Records(), map[bool]int{true: 4}[c.wrapped])
		c.Contains(c.left(), emptyLease)
		check := startPlain(&c, 0)
		// The first wrapped call starts the reaper.
		first := c.on("other", `{"type":"noop-a"}`, c.wrapped, c.Pod("first"))
		c.NoError(first.add())
		c.NoError(first.del())
		first.pod.Remove()
		c.Await("the reaper has finished", func() bool { return len(node.Records()) == 0 })
		check()
		c.report("A power cut in mid ADD and mid DEL; then a VF goes to an unwrapped pod", allVFs[1:]...)

		c.OK(c.CLI("audit", "--fix", "--min-age", "0", "--bin-dir", node.BinDir, "--conf-dir", node.ConfDir))
		check()
		c.Empty(c.left(allVFs[1:]...))
		c.report("A power cut, and then `audit --fix`", allVFs[1:]...)
	})
}

const (
	timers   = "cni-ledger-gc.timer cni-ledger-metrics.timer"
	textfile = "/var/lib/prometheus/node-exporter/cni-ledger.prom"
)

func TestBeforeTheShutdown(t *testing.T) {
	eachTrial(t, func(_ *testing.T, c trial) {
		c.reset()
		c.Write("/etc/cni/net.d/10-fast.conflist", fmt.Sprintf(`{"cniVersion":"1.0.0","name":"fast","plugins":[%s]}`, c.takes(0, 0)))
		c.Sh("mkdir -p /opt/cni/bin; cp %s/* /opt/cni/bin", c.Plugins)
		if c.wrapped {
			c.Sh("dpkg -i /opt/test/cni-ledger.deb; cni-ledger install; cni-ledger doctor; systemctl enable --now %s", timers)
			// An upgrade keeps them.
			c.Equal("active\nactive", c.Sh("dpkg -i /opt/test/cni-ledger.deb >/dev/null; systemctl is-active %s", timers))
		}
		list, err := libcni.LoadNetworkConf("/etc/cni/net.d", "fast")
		c.NoError(err)
		cni = libcni.NewCNIConfig([]string{"/opt/cni/bin"}, nil)
		c.NoError(attachment{list, c.Pod("web")}.add())
		if c.wrapped {
			c.Len(node.Pins(), 1)
			c.Sh("systemctl start cni-ledger-gc.service cni-ledger-metrics.service")
			c.Contains(c.Read(textfile), "cni_ledger_pins 1")
			c.Nil(onHost(0), "gc has taken a live pod's VF")
		}
	})
}

func TestAfterTheShutdown(t *testing.T) {
	eachTrial(t, func(_ *testing.T, c trial) {
		resetCard(c.Node)
		// No CNI call comes, so this is the timer's work.
		c.report("systemd shuts down with a pod attached; no call follows the boot", allVFs...)
		if !c.wrapped {
			return
		}
		c.Contains(c.Read(node.DataDir+"/events.log"), "it is from an earlier boot")
		c.Sh("systemctl enable --now cni-ledger-agent")
		agentsReaper := func() (pid int) {
			c.Await("the agent has its reaper", func() bool {
				pids := node.Reapers()
				if len(pids) == 1 && len(node.Glob(node.RunDir+"/locks/*.supervised")) == 1 {
					pid = pids[0]
				}
				return pid != 0
			})
			return pid
		}
		first := agentsReaper()
		c.Sh("systemctl kill --kill-whom main --signal KILL cni-ledger-agent")
		c.Await("its reaper has ended with it", func() bool { return !node.Running(first) })
		c.Contains(c.Read(fmt.Sprintf("/proc/%d/cgroup", agentsReaper())), "cni-ledger-agent.service")
		c.Sh("systemctl stop cni-ledger-agent")
		c.Sh("cni-ledger uninstall --purge; dpkg -r cni-ledger")
		c.NotContains(c.Read("/etc/cni/net.d/10-fast.conflist"), "cni-ledger")
		c.Empty(node.Glob("/etc/systemd/system/*/cni-ledger*"))
		units := c.OK(c.Exec(exec.Command("systemctl", "list-units", "--all", "--no-legend", "cni-ledger*"))).Stdout
		c.Empty(strings.TrimSpace(units))
	})
}
