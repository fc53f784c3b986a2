package conformance

import (
	"context"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"cni-ledger/conformance/node"
)

func onNodeDirs(binary string, args ...string) *exec.Cmd {
	return exec.Command(binary, append(args, "--bin-dir", node.BinDir, "--conf-dir", node.ConfDir)...)
}

func wrapped(n *Node, path string) bool { return strings.Contains(n.Read(path), "cni-ledger") }

func TestWrapInPlace(t *testing.T) {
	node.Run(t, func(n *Node) {
		original := conflist("1.1.0", "pods", masqBridge, portmap)
		n.Write("/run/real/pods.json", original)
		n.Sh("chmod 640 /run/real/pods.json; ln -s /run/real/pods.json %s", podsFile)
		printed := n.OK(n.CLI("wrap", podsFile, "--data-dir", "/var/lib/own")).Stdout
		n.Equal(original, n.Read(podsFile))
		n.OK(n.CLI("wrap", "-w", podsFile, "--data-dir", "/var/lib/own"))
		n.Equal(printed, n.Read("/run/real/pods.json"))
		n.Equal("640", n.Sh("stat -c %%a /run/real/pods.json"))

		// The reaper must not get to the dead pod before release does.
		n.Write(podsFile, strings.Replace(printed, `"dataDir"`, `"orphanGrace":"1h","dataDir"`, 1))
		live, dead, other := n.Pod("live"), n.Pod("dead"), n.Pod("other")
		n.OK(n.Exec(n.CNITool("add", "pods", live)))
		n.OK(n.Exec(n.CNITool("add", "pods", dead)))
		n.OK(n.Call("ADD", entry(keys{"name": "other", "dataDir": "/var/lib/own"}, noopA), other))
		dead.Remove()
		n.Took()
		n.OK(n.CLI("unwrap", "-w", podsFile))
		n.Equal(original, n.Read(podsFile))
		n.Empty(n.Took())
		n.Len(node.Pins(), 2, "the dead pod's and the other network's stay")
		n.Reach(live, live.Address()+":80")

		// A DEL from a cached config still reaches the plugins.
		n.Write(podsFile, printed)
		n.OK(n.Exec(n.CNITool("del", "pods", live)))
		n.OK(n.Call("DEL", entry(keys{"name": "other", "dataDir": "/var/lib/own"}, noopA), other))
		n.OK(n.CLI("release", "--data-dir", "/var/lib/own", "cnitool"))
		n.Clean()

		n.Write(podsFile, "{\n  \"name\": pods\n}")
		n.Fails(n.CLI("wrap", "-w", podsFile), podsFile, "line 2, column 11")
		n.Equal("{\n  \"name\": pods\n}", n.Read(podsFile))
		n.Equal("pods.json", n.Sh("ls -A /run/real"))
	})
}

func TestInstallWatch(t *testing.T) {
	node.Run(t, func(n *Node) {
		n.NoError(os.Remove(node.Ledger))
		n.NoError(os.Remove(node.ConfDir))
		n.Fails(n.Exec(onNodeDirs(node.Built("cni-ledger"), "install")), "no network config", "--watch")
		watch := n.Start(onNodeDirs(node.Built("cni-ledger"), "install", "--watch"))
		n.Write(node.ConfDir+"/00-notes.txt", "not a config")
		for _, plugin := range []string{bridge, masqBridge} {
			n.Write(podsFile, `{"half written`)
			network(n, plugin)
			n.Write(node.ConfDir+"/99-unused.conf", single("unused", bridge))
			n.Await("the network is wrapped", func() bool { return wrapped(n, podsFile) })
			n.Contains(n.Read(podsFile), plugin)
		}
		n.False(wrapped(n, node.ConfDir+"/99-unused.conf"))
		n.NoError(watch.Process.Signal(syscall.SIGTERM))
		n.OK(watch.Wait())

		// The binary is not taken from under a network that still needs it.
		pod := n.Pod("web")
		n.OK(n.Call("ADD", entry(keys{"name": "secondary"}, noopA), pod))
		n.Fails(n.Exec(onNodeDirs(node.Ledger, "uninstall", "--purge")), "the binary stays", "secondary")
		n.False(wrapped(n, podsFile))
		n.OK(n.Call("DEL", entry(keys{"name": "secondary"}, noopA), pod))
		n.OK(n.Exec(onNodeDirs(node.Ledger, "uninstall", "--purge")))
		n.NoFileExists(node.Ledger)
	})
}

func TestInstallUpgradeAndUninstallUnderPods(t *testing.T) {
	node.NeedRoot(t)
	node.Run(t, func(n *Node) {
		n.NoError(os.Remove(node.Ledger))
		network(n, masqBridge, portmap)
		original := n.Read(podsFile)
		c := startContainerd(n)
		var pods []Pod
		ports := map[string]int32{}
		// Each stage starts four pods, and deletes one from each stage so far.
		stage := func(name string, ledger bool) {
			c.awaitLedger(ledger)
			for _, suffix := range []string{"-a", "-b", "-c", "-d"} {
				port := int32(8000 + len(ports))
				pod, err := c.run(context.Background(), name+suffix, port)
				n.NoError(err)
				pod.Args, ports[pod.ID] = name, port
				pods = append(pods, pod)
			}
			deleted := map[string]bool{}
			pods = slices.DeleteFunc(pods, func(pod Pod) bool {
				n.Alive(pod)
				n.Reach(pod, "10.88.0.1:"+encode(ports[pod.ID]))
				if deleted[pod.Args] {
					return false
				}
				deleted[pod.Args] = true
				n.NoError(c.remove(pod.ID))
				return true
			})
			n.Len(node.Leases(), len(pods))
		}
		stage("before", false)
		n.OK(n.Exec(onNodeDirs(node.Built("cni-ledger"), "install")))
		stage("installed", true)

		reaper := node.Reapers()
		n.Sh("cp %s /run/next; echo next >>/run/next", node.Built("cni-ledger"))
		n.OK(n.Exec(onNodeDirs("/run/next", "install")))
		n.Sh("cmp /run/next %s", node.Ledger)
		n.Await("the reaper is the new one", func() bool { return len(node.Reapers()) == 1 && !slices.Equal(reaper, node.Reapers()) })
		stage("upgraded", true)

		n.OK(n.Exec(onNodeDirs(node.Ledger, "uninstall")))
		n.Equal(original, n.Read(podsFile))
		n.FileExists(node.Ledger)
		n.Empty(node.Pins())
		stage("uninstalled", false)
		c.removeAll()
		n.Clean()
	})
}
