package conformance

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"cni-ledger/conformance/node"
)

// A belief is what the runtime may assume of an attachment.
type belief int

const (
	// absent: nothing of it may be on the node.
	absent belief = iota
	// live: its ADD succeeded, and it must work until the runtime lets it go.
	live
	// unsure: a killed call may or may not have been applied.
	unsure
	// doomed: remains may be on the node, and the next gc must remove them.
	doomed
)

type modelKey struct {
	id      string
	network int
}

func (k modelKey) config() string {
	plugin := strings.NewReplacer("cni0", fmt.Sprint("cni", k.network), "10.88", fmt.Sprint("10.8", k.network)).Replace(bridge)
	return entry(keys{"name": fmt.Sprint("net", k.network), "reaper": false}, plugin, noopA)
}

// A model is the naive account of a node: two pods on two networks.
type model struct {
	n          *Node
	pods       map[string]Pod
	beliefs    map[modelKey]belief
	namespaces int
}

var modelKeys = []modelKey{{"a", 0}, {"a", 1}, {"b", 0}, {"b", 1}}

// pod returns the key's pod, with a namespace if create is set.
func (m *model) pod(key modelKey, create bool) Pod {
	if _, exists := m.pods[key.id]; !exists && create {
		m.namespaces++
		m.pods[key.id] = m.n.PodAt(key.id, fmt.Sprint("/run/netns/", m.namespaces))
	}
	return Pod{ID: key.id, Netns: m.pods[key.id].Netns, IfName: fmt.Sprint("eth", key.network)}
}

// run kills the command at a drawn step, or lets it be. It reports which.
func (m *model) run(t *rapid.T, cmd *exec.Cmd) (result node.Result, killed bool) {
	left := rapid.IntRange(-25, 25).Draw(t, "kill at step")
	if left <= 0 {
		return m.n.Exec(cmd), false
	}
	result = m.n.Trace(cmd, func(step node.Step) node.Decision {
		if step.Changes {
			if left--; left == 0 {
				return node.Crash
			}
		}
		return node.Proceed
	})
	return result, result.Exit < 0
}

func (m *model) call(t *rapid.T, verb string) {
	key := rapid.SampledFrom(modelKeys).Draw(t, "key")
	faulty := rapid.IntRange(0, 3).Draw(t, "fault") == 3
	if faulty {
		m.n.Inject("noop-a", verb, broken)
		defer m.n.Heal()
	}
	result, killed := m.run(t, node.Command(verb, key.config(), m.pod(key, verb == "ADD")))
	switch {
	case killed && verb == "ADD" && m.beliefs[key] == live:
	case killed:
		m.beliefs[key] = unsure
	case result.Exit == 0 && verb == "ADD":
		m.beliefs[key] = live
	case result.Exit == 0 && faulty && m.beliefs[key] != absent:
		// DEL does not report the failures of an earlier incarnation.
		m.n.NotEqual(live, m.beliefs[key])
		m.beliefs[key] = doomed
	case result.Exit == 0:
		m.beliefs[key] = absent
	case !faulty || verb == "ADD" && m.beliefs[key] == live:
		t.Fatalf("%s failed for no reason: %+v", verb, result)
	case verb == "ADD":
		m.beliefs[key] = absent
	default:
		m.beliefs[key] = doomed
	}
}

func (m *model) lose(id string) {
	m.pods[id].Remove()
	delete(m.pods, id)
	for key, b := range m.beliefs {
		if key.id == id && b != absent {
			m.beliefs[key] = doomed
		}
	}
}

func (m *model) collect(t *rapid.T, cmd *exec.Cmd, collected func(modelKey) bool) {
	result, killed := m.run(t, cmd)
	for _, key := range modelKeys {
		switch {
		case !collected(key) || m.beliefs[key] == absent:
		case !killed:
			m.n.OK(result)
			m.beliefs[key] = absent
		case m.beliefs[key] == live:
			m.beliefs[key] = unsure
		}
	}
}

func (m *model) actions() map[string]func(*rapid.T) {
	add := func(t *rapid.T) { m.call(t, "ADD") }
	return map[string]func(*rapid.T){
		"ADD": add, "ADD too": add,
		"DEL":              func(t *rapid.T) { m.call(t, "DEL") },
		"remove namespace": func(t *rapid.T) { m.lose(rapid.SampledFrom(modelKeys).Draw(t, "key").id) },
		"gc":               func(t *rapid.T) { m.collect(t, gcNow(), func(key modelKey) bool { return m.beliefs[key] == doomed }) },
		"GC": func(t *rapid.T) {
			omitted := rapid.SampledFrom(modelKeys).Draw(t, "omitted")
			valid := keys{"containerID": map[string]string{"a": "b", "b": "a"}[omitted.id], "ifname": m.pod(omitted, false).IfName}
			config := with(omitted.config(), keys{"cni.dev/valid-attachments": []keys{valid}})
			m.collect(t, node.Command("GC", config, Pod{}), func(key modelKey) bool { return key == omitted })
		},
		"reboot": func(t *rapid.T) { m.reboot(rapid.Bool().Draw(t, "runDir stays")) },
	}
}

func (m *model) reboot(keepRunDir bool) {
	m.n.Await("the delegates have ended", func() bool { return len(node.Glob("/proc/[0-9]*")) == 2 })
	m.lose("a")
	m.lose("b")
	m.n.Reboot(keepRunDir)
}

func (m *model) check(*rapid.T) {
	rows := m.n.List()
	for _, key := range modelKeys {
		pod, leases := m.pod(key, false), 0
		for _, owner := range node.Leases() {
			if owner == pod.ID+"\r\n"+pod.IfName {
				leases++
			}
		}
		recorded := slices.ContainsFunc(rows, func(row node.Row) bool { return row.ContainerID == pod.ID && row.IfName == pod.IfName })
		switch m.beliefs[key] {
		case live:
			m.n.Alive(pod)
			m.n.Equal([]any{1, true}, []any{leases, recorded}, "%v", key)
		case absent:
			m.n.Equal([]any{0, false, ""}, []any{leases, recorded, pod.Address()}, "%v", key)
		case unsure, doomed:
			m.n.True(leases == 0 || leases == 1 && recorded, "%v has %d leases and no record", key, leases)
		}
	}
}

// TestModel takes rapid's flags, such as -rapid.checks and -rapid.seed.
func TestModel(t *testing.T) {
	node.Run(t, func(n *Node) {
		defaults := map[string]string{"rapid.checks": "30", "rapid.seed": "1", "rapid.nofailfile": "true"}
		flag.Visit(func(given *flag.Flag) { delete(defaults, given.Name) })
		for name, value := range defaults {
			n.NoError(flag.Set(name, value))
		}
		histories, steps := 0, 0
		rapid.Check(n.T, func(t *rapid.T) {
			n.Assertions = require.New(t)
			m := &model{n: n, pods: map[string]Pod{}, beliefs: map[modelKey]belief{}}
			n.Heal()
			n.Reboot(false)
			n.NoError(os.RemoveAll("/var/lib/cni"))
			actions := m.actions()
			actions[""] = func(t *rapid.T) { steps++; m.check(t) }
			t.Repeat(actions)
			m.lose("a")
			m.lose("b")
			n.OK(n.Exec(gcNow()))
			n.Clean()
			histories++
		})
		n.Report("%d histories, %d steps", histories, steps-histories)
	})
}
