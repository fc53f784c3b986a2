package conformance

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"cni-ledger/conformance/node"
)

// These tests are about a node that is a container. It restarts with its disk, its boot ID and its names.

const smallPool = 5

var smallBridge = with(bridge, keys{"ipam": raw(`{"type":"host-local","subnet":"10.88.0.0/29"}`)})

// afterRestart fills the pool on one node, and runs body on the next one that has its disk.
func afterRestart(t *testing.T, options keys, body func(n *Node, pods cniNetwork)) {
	const variable = "NODE_DISK"
	disk := os.Getenv(variable)
	if !node.Inside() {
		t.Parallel()
		disk = t.TempDir()
	}
	boot := func(name string, body func(*Node, cniNetwork)) bool {
		return t.Run(name, func(t *testing.T) {
			node.Reports(t, func(n *Node) {
				n.Sh("mount --bind %q /var/lib", disk)
				body(n, writeNetwork(n, n.CNIPath, "pods", ledger(options, smallBridge)))
			}, "env", variable+"="+disk)
		})
	}
	filled := boot("before", func(n *Node, pods cniNetwork) {
		for i := range smallPool {
			n.NoError(pods.add(n.Pod(fmt.Sprint("old", i))))
		}
	})
	if filled {
		boot("after", body)
	}
}

func TestRestartedNodeWaitsForAWord(t *testing.T) {
	afterRestart(t, nil, func(n *Node, _ cniNetwork) {
		files := func() string { return n.Sh("cksum %s/* %s/* %s/records/*", leaseDir, cacheDir, node.DataDir) }
		before := files()
		for _, command := range []*exec.Cmd{gcNow(), auditCommand("--fix"), onNodeDirs(node.Ledger, "adopt")} {
			result := n.Exec(command)
			n.Contains(result.Stdout+result.Stderr, "--restarted", command.Args)
			n.Equal(before, files(), command.Args)
		}
		n.Empty(n.Took())
	})
}

func TestOperatorSaysThatTheNodeHasRestarted(t *testing.T) {
	if !node.Inside() {
		t.Parallel()
	}
	for name, command := range map[string]*exec.Cmd{"gc": gcNow(), "audit": auditCommand("--fix")} {
		t.Run(name, func(t *testing.T) {
			afterRestart(t, nil, func(n *Node, _ cniNetwork) {
				command.Args = append(command.Args, "--restarted")
				n.OK(n.Exec(command))
				n.Clean()
				n.OK(audit(n)) // The word need not be given twice.
			})
		})
	}
}

func TestAddSaysThatTheNodeHasRestarted(t *testing.T) {
	if !node.Inside() {
		t.Parallel()
	}
	for name, reaper := range map[string]bool{"the reaper": true, "gc": false} {
		t.Run(name, func(t *testing.T) {
			afterRestart(t, keys{"reaper": reaper}, func(n *Node, pods cniNetwork) {
				// As after a reboot, the first ADD may find the pool still full.
				first := n.Pod("first")
				_ = pods.add(first)
				n.NoError(pods.del(first))
				first.Remove()
				if reaper {
					n.AwaitClean()
				}
				n.OK(n.Exec(gcNow()))
				n.Clean()

				pod := n.Pod("web")
				n.NoError(pods.add(pod))
				n.OK(audit(n, "--fix"))
				n.Empty(auditLeaks(n))
				n.Alive(pod)
			})
		})
	}
}

func TestRestartedNodeReusesAContainerID(t *testing.T) {
	afterRestart(t, noReaper, func(n *Node, pods cniNetwork) {
		pod := n.Pod("old0")
		n.NoError(pods.add(pod))
		n.OK(n.Exec(gcNow()))
		n.Alive(pod)
		n.Len(node.Leases(), 1)
	})
}

func TestContainerWithTheNodesDiskIsNoRestart(t *testing.T) {
	node.Run(t, func(n *Node) {
		config, pod := entry(noGrace, bridge), n.Pod("web")
		network(n, ledger(noGrace, bridge))
		n.OK(n.Call("ADD", config, pod))
		awaitReapersLook(n)

		blind := n.Container()
		for _, command := range []*exec.Cmd{
			node.Command("ADD", config, blind.Pod("stray")),
			node.Command("ADD", config, blind.Pod("web")),
			gcNow(),
			exec.Command(node.Ledger, "gc", "--grace", "0", "--restarted"),
			auditCommand("--fix", "--restarted"),
		} {
			result := blind.Exec(command)
			n.Empty(delsOf(n, pod), command.Args)
			n.Alive(pod)
			n.NotContains(result.Stderr, "unknown flag")
		}
		n.OK(n.Call("CHECK", config, pod))
	})
}

func TestAnAddBesideTheNodesReaperNeverProvesARestart(t *testing.T) {
	node.Run(t, func(n *Node) {
		config, pod := entry(noGrace, bridge), n.Pod("web")
		n.OK(n.Call("ADD", config, pod))
		awaitReapersLook(n)
		reaper, blind := node.Reapers()[0], n.Container()
		n.OK(blind.Exec(node.Command("ADD", entry(keys{"name": "other", "reaper": false}, noopA), blind.Pod("stray"))))

		n.NoError(syscall.Kill(reaper, syscall.SIGKILL))
		n.Await("the reaper has ended", func() bool { return !node.Running(reaper) })
		n.Contains(n.OK(blind.Exec(gcNow())).Stdout, "in doubt")
		n.Alive(pod)
	})
}
