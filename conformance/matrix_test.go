package conformance

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"cni-ledger/conformance/fault"
	"cni-ledger/conformance/node"
)

var matrix = flag.Bool("matrix", false, "run TestMatrix without the ledger too, and print its table")

// A trial is one fault under one caller.
type trial struct {
	n *Node
	caller
	// write replaces the network's chain.
	write func(plugins ...string)
}

// interrupt starts the pod, and calls cut while host-local is about to allocate.
func (c trial) interrupt(cut func(context.CancelFunc)) {
	gate := c.n.Hold("host-local", "ADD")
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	failed := make(chan error, 1)
	go func() { failed <- c.start(ctx) }()
	ipam := gate.Reached().PID
	// Under Multus the deadline kills Multus and not the ledger, so the
	// clean-up DEL waits for the ADD, and host-local has to answer in the end.
	answer := sync.OnceFunc(gate.Open)
	time.AfterFunc(15*time.Second, answer)
	cut(cancel)
	c.n.Error(node.Receive(c.n, failed))
	if daemon, isContainerd := c.caller.(*containerdCaller); isContainerd {
		// It cleans up after it has answered, and removes the namespace last.
		c.n.Await("containerd has cleaned up", func() bool { daemon.removeAll(); return len(node.Glob("/run/netns/*")) == 0 })
	}
	answer()
	c.n.Await("host-local has ended", func() bool { return !node.Running(ipam) })
	if daemon, isCRIO := c.caller.(*crioCaller); isCRIO {
		daemon.collect()
	}
}

var webChain = []string{masqBridge, portmap, noopA}

var trials = []struct {
	name  string
	chain []string
	run   func(trial)
}{
	{"no fault", webChain, func(c trial) {
		c.n.NoError(c.start(context.Background()))
		c.n.Len(node.Leases(), 1)
		c.n.NoError(c.stop())
	}},
	{"the last plugin fails ADD", webChain, func(c trial) {
		c.n.Inject("noop-a", "ADD", broken)
		c.n.ErrorContains(c.start(context.Background()), "injected fault")
	}},
	{"ADD fails and so does its one DEL", webChain, func(c trial) {
		c.n.Inject("noop-a", "ADD", broken)
		c.n.Inject("noop-a", "DEL", broken)
		c.n.ErrorContains(c.start(context.Background()), "injected fault")
		c.n.Heal()
	}},
	{"a deadline passes during slow IPAM", webChain, func(c trial) { c.interrupt(func(cancel context.CancelFunc) { cancel() }) }},
	{"the caller is killed during ADD", webChain, func(c trial) { c.interrupt(c.crash) }},
	{"DEL fails with not found", webChain, func(c trial) {
		c.n.NoError(c.start(context.Background()))
		c.n.Inject("noop-a", "DEL", Fault{Error: "daemon socket not found"})
		_ = c.stop()
		c.n.Heal()
	}},
	{"the conflist changes under the pod", webChain, func(c trial) {
		c.n.NoError(c.start(context.Background()))
		c.write(with(masqBridge, keys{"ipam": raw(`{"type":"static","addresses":[{"address":"10.90.0.2/24"}]}`)}))
		c.reload()
		c.n.NoError(c.stop())
	}},
	{"the namespace goes during a 10 s DEL", []string{hostDevice("vf0"), noopA}, func(c trial) {
		c.n.NoError(c.start(context.Background()))
		var slow sync.Once
		c.n.On("noop-a", "DEL", func(fault.Call) Fault {
			slow.Do(func() {
				for _, path := range node.Glob("/run/netns/*") {
					Pod{Netns: path}.Remove()
				}
				time.Sleep(10 * time.Second) // The delegate's slowness, not a wait for anything.
			})
			return Fault{}
		})
		_ = c.stop()
	}},
}

// leftBehind names the kinds of leak. Links are left out: they die with their namespace.
func leftBehind(leaks []string) string {
	var kinds []string
	for _, leak := range leaks {
		if kind, _, _ := strings.Cut(leak, ":"); kind != "link" && !slices.Contains(kinds, kind) {
			kinds = append(kinds, kind)
		}
	}
	return cmp.Or(strings.Replace(strings.Join(kinds, ", "), "rule", "NAT rules", 1), "nothing")
}

func TestMatrix(t *testing.T) {
	var cells sync.Map
	if *matrix && !node.Inside() {
		t.Cleanup(func() { printMatrix(&cells) })
	}
	modes := map[bool][]string{false: {"wrapped", "shims"}, true: {"without", "wrapped", "shims"}}[*matrix]
	for _, tr := range trials {
		for _, who := range callers {
			for _, mode := range modes {
				cell := tr.name + "/" + who.name + "/" + mode
				t.Run(strings.ReplaceAll(cell, "/", ", "), func(t *testing.T) {
					who.needs(t)
					if !node.Inside() {
						t.Parallel()
					}
					cells.Store(cell, node.Reports(t, func(n *Node) {
						n.Device("vf0")
						write := func(plugins ...string) {
							if mode == "wrapped" {
								plugins = []string{ledger(eager, plugins...)}
							}
							network(n, plugins...)
						}
						if write(tr.chain...); mode == "shims" {
							n.UseShims(encode(eager))
						}
						tr.run(trial{n, who.new(n), write})
						if mode != "without" {
							n.AwaitClean()
						}
						n.Report("%s", leftBehind(n.Leaks()))
					}))
				})
			}
		}
	}
}

func printMatrix(cells *sync.Map) {
	fmt.Println("| Fault | Caller | Left without the ledger | Wrapped | Through shims |\n|---|---|---|---|---|")
	for _, tr := range trials {
		for _, who := range callers {
			row := []string{tr.name, who.name}
			for _, mode := range []string{"without", "wrapped", "shims"} {
				if cell, ran := cells.Load(tr.name + "/" + who.name + "/" + mode); ran {
					row = append(row, cell.([]string)...)
				}
			}
			if len(row) == 5 {
				fmt.Printf("| %s |\n", strings.Join(row, " | "))
			}
		}
	}
}
