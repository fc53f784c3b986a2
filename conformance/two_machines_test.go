package conformance

import (
	"os/exec"
	"testing"

	"cni-ledger/conformance/node"
)

func TestTwoMachinesShareADataDir(t *testing.T) {
	node.Run(t, func(n *Node) {
		other := n.OtherMachine()
		network(n, ledger(noGrace, bridge))
		config, ours, theirs := entry(noGrace, bridge), n.Pod("ours"), other.Pod("theirs")
		n.OK(n.Call("ADD", config, ours))
		n.OK(other.Exec(node.Command("ADD", config, theirs)))
		leases := map[string]string{"10.88.0.2": "ours\r\neth0", "10.88.0.3": "theirs\r\neth0"}
		awaitReapersLook(n)

		for stranger, run := range map[string]func(*exec.Cmd) node.Result{"theirs": n.Exec, "ours": other.Exec} {
			verdicts := n.OK(run(gcNow())).Stdout
			n.Equal(leases, node.Leases())
			n.Regexp(stranger+" .*in doubt", verdicts)
			n.Fails(run(exec.Command(node.Ledger, "release", stranger)), "--live")
			run(auditCommand("--fix"))
			n.Equal(leases, node.Leases())
			n.Fails(run(onNodeDirs(node.Ledger, "doctor")), "must not be shared")
		}
		n.Alive(ours)

		// Each still clears its own.
		ours.Remove()
		other.Sh("ip netns delete theirs")
		n.AwaitClean()
	})
}
