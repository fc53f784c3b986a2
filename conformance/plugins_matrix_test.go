package conformance

import (
	"context"
	"slices"
	"testing"
)

// TestPluginsMatrix runs the faults of TestMatrix, with a real plugin at the head of each chain.
func TestPluginsMatrix(t *testing.T) {
	if !*realPlugins {
		t.Skip("run it with make plugins")
	}
	t.Parallel()
	for _, tr := range trials {
		run := func(_ *site, c trial) { tr.run(c) }
		if tr.name == "no fault" {
			run = startAndStop
		}
		t.Run(tr.name, func(t *testing.T) {
			t.Parallel()
			for _, p := range []product{calico, canal, flannel, ovs} {
				under(t, p, func(s *site) {
					run(s, s.newTrial(slices.Concat([]string{p.plugin}, tr.chain[1:])))
					if !s.plain() {
						s.AwaitClean()
					}
					s.Report("left %s", leftBehind(s.Leaks()))
				})
			}
		})
	}
}

// startAndStop is the trial with no fault, for a plugin whose addresses need not be host-local's.
func startAndStop(s *site, c trial) {
	s.NoError(c.start(context.Background()))
	s.Len(s.addresses(), 1)
	s.NoError(c.stop())
	s.Clean()
}

// newTrial calls the chain through CRI-O's library, which names the pod as Calico needs it.
func (s *site) newTrial(chain []string) trial {
	s.protect(eager)
	// The trials hold host-local to make IPAM slow.
	s.ShareHooks("host-local", "calico-ipam")
	if s.schedule != nil {
		s.schedule("default", "web")
	}
	write := func(plugins ...string) { s.network("pods", plugins...) }
	write(chain...)
	for _, who := range callers {
		if who.name == "ocicni" {
			return trial{s.Node, who.new(s.Node), write}
		}
	}
	panic("ocicni is not among the callers")
}
