package conformance

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"cni-ledger/conformance/node"
)

var (
	benchReport = flag.Bool("bench-report", false, "run the benchmarks, which print figures and judge none")
	benchRounds = flag.Int("rounds", 300, "rounds of each paired benchmark")
)

const benchBin = node.Scratch + "/bench"

// bench runs body on a node whose state is on the checkout's disk, and whose plugins have no spy.
func bench(t *testing.T, body func(n *Node)) {
	if !*benchReport {
		t.Skip("run by make bench")
	}
	disk := node.Built("bench-state")
	if !node.Inside() {
		defer os.RemoveAll(disk)
	}
	for _, line := range node.Reports(t, func(n *Node) {
		n.Sh("mkdir -p %s /var/lib/cni %s; mount --bind %[1]s /var/lib/cni", disk, benchBin)
		n.Sh("ln -s %s/* %s %s %s %s", n.Plugins, node.Built("cni-ledger"), node.Built("tools/noop"), node.Built("tools/bare"), benchBin)
		n.NoError(os.Symlink("noop", benchBin+"/noop2"))
		if path := os.Getenv("MULTUS_BIN"); path != "" {
			n.NoError(os.Symlink(path, filepath.Join(benchBin, "multus")))
		}
		body(n)
	}) {
		fmt.Println(line)
	}
}

// A subject is one way of running a chain. Each has a network of its own name.
type subject struct{ name, label string }

func subjects(n *Node, chain ...string) []subject {
	n.Write(node.ConfDir+"/plain.conflist", conflist("1.1.0", "plain", chain...))
	n.Write(node.ConfDir+"/ledger.conflist", conflist("1.1.0", "ledger", ledger(nil, chain...)))
	n.Write(node.ConfDir+"/multus.conflist", conflist("1.1.0", "multus",
		`{"type":"multus","capabilities":{"portMappings":true},"delegates":[`+conflist("1.1.0", "inner", chain...)+`]}`))
	n.Write(node.ConfDir+"/bare.conflist", conflist("1.1.0", "bare", ledger(keys{"type": "bare"}, chain...)))
	n.Write(node.ConfDir+"/shims.conflist", conflist("1.1.0", "shims", chain...))
	n.OK(n.CLI("install", "--shims", "--bin-dir", benchBin, "--conf-dir", node.ConfDir))
	n.Write(node.ConfDir+"/bare-shims.conflist", conflist("1.1.0", "bare-shims", chain...))
	n.Sh("cd %s; mkdir bare.d; for name in bridge portmap noop noop2; do ln -s ../bare bare.d/$name; done", benchBin)
	all := []subject{{"plain", "the plain chain"}, {"ledger", "cni-ledger"}, {"bare", "a bare wrapper"}, {"shims", "cni-ledger, through shims"}, {"bare-shims", "bare shims"}}
	if os.Getenv("MULTUS_BIN") != "" {
		all = append(all, subject{"multus", "Multus thin"})
	}
	if released := os.Getenv("RELEASED_BIN"); released != "" {
		n.Write(node.ConfDir+"/released.conflist", conflist("1.1.0", "released", ledger(nil, chain...)))
		n.Write(node.ConfDir+"/released-shims.conflist", conflist("1.1.0", "released-shims", chain...))
		n.Sh("cp -a %[1]s %[1]s-released; ln -sf %[2]s %[1]s-released/cni-ledger", benchBin, released)
		all = append(all, subject{"released", "the earlier release"}, subject{"released-shims", "the earlier release, through shims"})
	}
	return all
}

func (s subject) command(n *Node, verb string, pod Pod, hostPort int) *exec.Cmd {
	path, way := benchBin, strings.TrimPrefix(s.name, "released-")
	if strings.HasPrefix(s.name, "released") {
		path += "-released"
	}
	if dir := map[string]string{"shims": "/ledger.d:", "bare-shims": "/bare.d:"}[way]; dir != "" {
		path = path + dir + path
	}
	return n.CNITool(verb, s.name, pod, "CNI_PATH="+path, "CNI_ARGS="+os.Getenv("CNI_ARGS"),
		fmt.Sprintf(`CAP_ARGS={"portMappings":[{"hostPort":%d,"containerPort":80,"protocol":"tcp"}]}`, hostPort))
}

func milliseconds(do func()) float64 {
	began := time.Now()
	do()
	return float64(time.Since(began).Microseconds()) / 1000
}

// lifecycleTimes are the milliseconds of ADD + DEL, and of those with a repeated DEL, by round.
type lifecycleTimes struct{ once, repeated []float64 }

// interleave runs the subjects in a new random order in each round.
func interleave(n *Node, all []subject, pod Pod, rounds int) []lifecycleTimes {
	const warmUp = 5
	times, random := make([]lifecycleTimes, len(all)), rand.New(rand.NewPCG(1, 1))
	for round := -warmUp; round < rounds; round++ {
		for _, i := range random.Perm(len(all)) {
			call := func(verb string) float64 {
				return milliseconds(func() { n.OK(n.Exec(all[i].command(n, verb, pod, 8080))) })
			}
			once := call("add") + call("del")
			if repeated := once + call("del"); round >= 0 {
				times[i].once, times[i].repeated = append(times[i].once, once), append(times[i].repeated, repeated)
			}
		}
	}
	return times
}

func mean(values []float64) (sum float64) {
	for _, value := range values {
		sum += value
	}
	return sum / float64(len(values))
}

func quantile(values []float64, q float64) float64 {
	return slices.Sorted(slices.Values(values))[int(q*float64(len(values)-1)+0.5)]
}

// paired returns the median of the rounds' ratios, its 95% bootstrap interval, and their quartiles.
func paired(values, base []float64) string {
	ratios, medians, random := make([]float64, len(values)), make([]float64, 1000), rand.New(rand.NewPCG(2, 2))
	for i := range values {
		ratios[i] = values[i] / base[i]
	}
	for i := range medians {
		resampled := make([]float64, len(ratios))
		for j := range resampled {
			resampled[j] = ratios[random.IntN(len(ratios))]
		}
		medians[i] = quantile(resampled, 0.5)
	}
	return fmt.Sprintf("%.3f (95%%: %.3f to %.3f; quartiles %.2f, %.2f)", quantile(ratios, 0.5),
		quantile(medians, 0.025), quantile(medians, 0.975), quantile(ratios, 0.25), quantile(ratios, 0.75))
}

// peakMiB runs cmd and returns the peak resident size of that one process, read at each of its steps.
func peakMiB(n *Node, cmd *exec.Cmd) (peak float64, result node.Result) {
	samples := make(chan int, 1<<16)
	result = n.Trace(cmd, func(step node.Step) node.Decision {
		samples <- statusKiB(step.PID, "VmHWM")
		return node.Proceed
	})
	for len(samples) > 0 {
		peak = max(peak, float64(<-samples)/1024)
	}
	return peak, result
}

// direct returns a call of a plugin in benchBin.
func direct(plugin, verb, config string, pod Pod) *exec.Cmd {
	cmd := node.Command(verb, config, pod)
	cmd.Path = filepath.Join(benchBin, plugin)
	cmd.Args, cmd.Env = []string{cmd.Path}, append(cmd.Env, "CNI_PATH="+benchBin)
	return cmd
}

func compareWithReleased(n *Node, all []subject, times []lifecycleTimes) {
	byName := map[string][]float64{}
	for i, s := range all {
		byName[s.name] = times[i].once
	}
	if byName["released"] != nil {
		n.Report("  against the earlier release, wrapped: %s", paired(byName["ledger"], byName["released"]))
		n.Report("  against the earlier release, through shims: %s", paired(byName["shims"], byName["released-shims"]))
	}
}
