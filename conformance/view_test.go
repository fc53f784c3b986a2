package conformance

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"cni-ledger/conformance/node"
)

// These tests are about callers that see only part of the node.

func TestPrivateCopyOfAPinDoesNotKeepIt(t *testing.T) {
	// As Multus's manifest mounts /run: a copy that receives no unmounts.
	const copyRun = `mkdir -p /var/lib/host; mount --rbind /run /var/lib/host; mount --make-rprivate /var/lib/host; exec "$@"`
	each(t, map[string][]string{
		"in the caller's container": {"unshare", "--mount", "--propagation", "slave", "sh", "-ec", copyRun, "-"},
		"in a chrooted daemon": {"unshare", "--mount", "--propagation", "slave", "sh", "-ec", copyRun, "-",
			"sh", "-ec", `mkdir -p /var/lib/root; mount --rbind / /var/lib/root; exec chroot /var/lib/root "$@"`, "-"},
		"on the host": {"sh", "-ec", copyRun, "-"},
	}, func(n *Node, place []string) {
		config, pod := entry(noReaper, bridge), n.Pod("web")
		n.OK(n.Call("ADD", config, pod))
		n.Empty(n.OK(n.Exec(node.Through(node.Command("DEL", config, pod), place...))).Stderr)
		n.Clean()
	})
}

func TestReaperInAPrivateMountNamespaceKeepsNoneOut(t *testing.T) {
	node.Run(t, func(n *Node) {
		n.OK(n.Exec(node.Through(node.Command("ADD", entry(nil, noopA), n.Pod("stray")), "unshare", "--mount")))
		n.Await("its reaper has a lock", func() bool { return len(node.Glob(node.RunDir+"/locks/reaper*")) == 1 })
		pod := n.Pod("web")
		n.OK(n.Call("ADD", entry(eager, bridge), pod))
		pod.Remove()
		n.Await("the pod is reaped", func() bool { return len(node.Leases()) == 0 })
	})
}

func TestPinIsNotReleasedFromWhereItCannotBeSeen(t *testing.T) {
	each(t, map[string]bool{"with a record": false, "without": true}, func(n *Node, stray bool) {
		config, pod := entry(noReaper, bridge), n.Pod("web")
		n.OK(n.Call("ADD", config, pod))
		if stray {
			n.NoError(os.Remove(node.Records()[0]))
		}
		hide := []string{"sh", "-ec", "umount " + node.Pins()[0] + " " + pod.Netns + `; exec "$@"`, "-"}
		for _, place := range [][]string{{"unshare", "--mount"}, {"unshare", "--mount", "--pid", "--fork", "--mount-proc"}} {
			n.Contains(n.OK(n.Exec(gcNow(append(place, hide...)...))).Stdout, "in doubt")
		}
		n.Alive(pod)
		n.OK(n.Exec(node.Through(node.Command("DEL", config, pod), append([]string{"unshare", "--mount"}, hide...)...)))
		n.Len(node.Pins(), 1)
		pod.Remove()
		n.OK(n.Exec(gcNow()))
		n.Clean()
	})
}

func TestInterruptedCallThatCannotBeSeen(t *testing.T) {
	node.Run(t, func(n *Node) {
		config, pod := entry(noReaper, bridge), n.Pod("web")
		gate := n.Hold("host-local", "ADD")
		add := n.Begin("ADD", config, pod)
		orphan := gate.Reached().PID
		add.Kill()
		n.Took()
		elsewhere := []string{"unshare", "--pid", "--fork", "--mount-proc"}
		n.Contains(n.OK(n.Exec(gcNow(elsewhere...))).Stdout, "in doubt")
		n.Contains(n.OK(n.Exec(node.Through(node.Command("DEL", config, pod), elsewhere...))).Stderr, "cannot be seen")
		n.Empty(n.Took())
		gate.Open()
		n.Await("the orphan has allocated", func() bool { return !node.Running(orphan) && len(node.Leases()) == 1 })
		n.OK(n.CLI("gc"))
		n.Clean()
	})
}

func TestRootlessPodIsReaped(t *testing.T) {
	node.Run(t, func(n *Node) {
		n.Write("/run/entry", entry(noReaper, bridge))
		script := `touch $CNI_NETNS; unshare --net=$CNI_NETNS true; "$0" </run/entry; umount $CNI_NETNS; rm $CNI_NETNS; CNI_COMMAND= "$0" gc --grace 0`
		add := node.Command("ADD", "", Pod{ID: "web", Netns: "/run/netns/web", IfName: "eth0"})
		n.Contains(n.OK(n.Exec(node.Through(add, "unshare", "--user", "--map-root-user", "--net", "--mount", "sh", "-ec", script))).Stdout, "torn down")
		n.Clean()
	})
}

func TestReaperHandsOverOnlyToABinaryThatRuns(t *testing.T) {
	node.Run(t, func(n *Node) {
		n.Sh("cp %s /run/new; mv /run/new %s", node.Built("cni-ledger"), node.Ledger)
		pod := n.Pod("web")
		n.OK(n.Call("ADD", entry(eager, bridge), pod))
		n.Await("a reaper has its lock", func() bool { return len(node.Glob(node.RunDir+"/locks/reaper*")) == 1 })
		n.Write("/run/new", "#!/bin/sh\ntouch /run/tried\n")
		n.Sh("chmod +x /run/new; mv /run/new %s", node.Ledger)
		n.Await("the new binary has been tried", func() bool { return len(node.Glob("/run/tried")) == 1 })
		pod.Remove()
		n.AwaitClean()
	})
}

func TestTimeoutKillsBeforeItSearchesProc(t *testing.T) {
	node.Run(t, func(n *Node) {
		n.Inject("noop-a", "ADD", hangs)
		steps := make(chan string, 1<<10)
		result := n.Trace(node.Command("ADD", entry(keys{"reaper": false}, with(noopA, keys{"ledger": keys{"timeout": "3s"}})), n.Pod("web")), func(step node.Step) node.Decision {
			if step.Call == "kill" || step.Call == "search /proc" {
				if steps <- step.Call; len(steps) == 2 {
					time.Sleep(8 * time.Second) // The slowness of /proc, longer than any grace.
				}
			}
			return node.Proceed
		})
		n.Equal("kill", <-steps)
		n.NotContains(n.Fails(result, "timed out after 3s", "was rolled back").Msg, "SIGKILL")
	})
}

func TestSetAsideRecordsAreCounted(t *testing.T) {
	node.Run(t, func(n *Node) {
		n.OK(n.Call("ADD", entry(noReaper, noopA), n.Pod("web")))
		n.NoError(os.Truncate(node.Records()[0], 0))
		n.OK(n.Exec(exec.Command(node.Ledger, "gc")))
		n.Empty(node.Records())
		n.True(slices.Contains(strings.Split(n.OK(n.CLI("metrics")).Stdout, "\n"), "cni_ledger_unreadable_records 1"))
	})
}
