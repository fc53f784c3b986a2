package conformance

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"cni-ledger/conformance/node"
)

// memoryCgroup makes one beneath our own, and returns it with the file that has its usage.
func memoryCgroup(n *Node) (dir, usage string) {
	own := regexp.MustCompile(`(?m):memory:(.*)$`).FindStringSubmatch(n.Read("/proc/self/cgroup"))
	n.NotNil(own, "this benchmark needs cgroup v1")
	dir = "/sys/fs/cgroup/memory" + own[1] + "/cni-ledger-test-" + rand.Text()
	n.NoError(os.Mkdir(dir, 0o755))
	n.T.Cleanup(func() { node.RemoveCgroup(dir) })
	return dir, dir + "/memory.usage_in_bytes"
}

// TestBenchMemory holds 20 ADDs in their delegate, all in one memory cgroup, as Multus's daemon would.
func TestBenchMemory(t *testing.T) {
	bench(t, func(n *Node) {
		const calls, rounds = 20, 7
		n.NoError(os.WriteFile(benchBin+"/waits", []byte("#!/bin/sh\n[ $CNI_COMMAND != ADD ] || { : >/run/waiting.$$; read line </run/gate; echo {}; }\n"), 0o755))
		n.OK(n.CLI("install", "--shims", "--bin-dir", benchBin, "--conf-dir", node.ConfDir))
		const waits = `{"type":"waits",` + ipam + `}`
		// The resident's reaper is outside the cgroup, as the agent's is.
		n.OK(n.Exec(direct("cni-ledger", "ADD", entry(nil, noop), n.Pod("resident"))))
		burst := pods(n, "pod", calls)
		measure := func(plugin, config, cores string) float64 {
			dir, usage := memoryCgroup(n)
			call := func(verb string, pod Pod) *exec.Cmd {
				pod.Args = "IgnoreUnknown=1;K8S_POD_NAMESPACE=shop;K8S_POD_NAME=" + pod.ID
				cmd := direct(plugin, verb, config, pod)
				cmd.Env = append(cmd.Env, "GOMAXPROCS="+cores)
				return cmd
			}
			n.Sh("rm -f /run/gate /run/waiting.*; mkfifo /run/gate")
			var running []*node.Process
			for _, pod := range burst {
				running = append(running, n.Start(node.Through(call("ADD", pod), "sh", "-c", "echo 0 >"+dir+`/cgroup.procs; exec "$@"`, "-")))
			}
			n.Await("all wait", func() bool { return len(node.Glob("/run/waiting.*")) == calls })
			bytes, err := strconv.Atoi(strings.TrimSpace(n.Read(usage)))
			n.NoError(err)
			gate, err := os.OpenFile("/run/gate", os.O_RDWR, 0)
			n.NoError(err)
			defer gate.Close()
			_, _ = gate.WriteString(strings.Repeat("\n", calls))
			for i, process := range running {
				n.OK(process.Wait())
				n.OK(n.Exec(call("DEL", burst[i])))
			}
			return float64(bytes) / calls / (1 << 20)
		}
		n.Report("what one waiting call adds to its caller's memory cgroup, %d at once:", calls)
		for _, s := range [][3]string{
			{"a bare wrapper", "bare", entry(keys{"type": "bare"}, waits)}, {"cni-ledger", "cni-ledger", entry(nil, waits)}, {"a shim", "ledger.d/waits", single("pods", waits)},
		} {
			line := "  " + s[0] + ":"
			for _, cores := range []string{"2", "64"} {
				var added []float64
				for range rounds {
					added = append(added, measure(s[1], s[2], cores)-measure("waits", single("pods", waits), cores))
				}
				line += fmt.Sprintf(" %.2f MiB with GOMAXPROCS=%s", quantile(added, 0.5), cores)
			}
			n.Report("%s", line)
		}
	})
}
