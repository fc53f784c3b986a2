package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"cni-ledger/internal/audit"
	"cni-ledger/internal/console"
	"cni-ledger/internal/residue"
)

// maxLeakRows keeps the report to one screen.
const maxLeakRows = 10

func (s *session) printAudit(report *audit.Report, fixed []audit.Leak, fixing bool) {
	if len(fixed) > 0 {
		s.say("Gave back %s.", tally(fixed))
		s.say("")
	}
	s.printNetworks(report)
	if len(report.Leaks) > 0 {
		s.printLeaks(report.Leaks)
	}
	for _, item := range report.Unchecked {
		s.say("Not checked: %s", item.Text)
	}
	if report.Waiting > 0 {
		s.say("Held until a live pod is gone, as `%s` explains: %d", s.suggest("doctor"), report.Waiting)
	}
	if report.Young > 0 {
		s.say("Spared as younger than --min-age: %d", report.Young)
	}
	switch {
	case len(report.Leaks) == 0 && len(report.Unchecked) > 0:
		s.say("No leaks in what was checked.")
	case len(report.Leaks) == 0:
		s.say("No leaks.")
	case fixing || !slices.ContainsFunc(report.Leaks, func(l audit.Leak) bool { return l.Kept == "" }):
		s.say("Left as they are: %s.", tally(report.Leaks))
	default:
		s.say("Leaked: %s. To give them back, run `%s`.", tally(report.Leaks), s.again("audit", "--fix"))
	}
	if slices.ContainsFunc(report.Networks, func(n audit.Network) bool { return n.Protected < n.Live }) {
		s.say("To protect the running pods and new ones, run `%s`.", s.again("install"))
	}
}

// again suggests a command with those of this one's flags that it needs.
func (s *session) again(words ...string) string {
	for _, name := range []string{"min-age", "bin-dir", "conf-dir"} {
		if s.flags.Changed(name) && (name != "min-age" || words[0] == "audit") {
			words = append(words, "--"+name, s.flags.Lookup(name).Value.String())
		}
	}
	if s.restarted() && words[0] == "audit" {
		words = append(words, "--restarted")
	}
	return s.suggest(words...)
}

func (s *session) printNetworks(report *audit.Report) {
	if len(report.Networks) == 0 {
		s.say("No network was found, in a config, a cache or a lease.")
		return
	}
	t := s.newTable()
	t.row("NETWORK", "ADDRESSES TAKEN", "LIVE", "PROTECTED", "LEAKED")
	for _, network := range report.Networks {
		var pools []string
		for _, fill := range network.Pools {
			pools = append(pools, fullness(fill))
		}
		own := slices.Clone(report.Leaks)
		own = slices.DeleteFunc(own, func(l audit.Leak) bool { return l.Network != network.Name })
		t.row(network.Name, strings.Join(pools, ", "), network.Live, network.Protected, tally(own))
	}
	_ = t.Flush()
	s.say("")
}

func fullness(fill audit.Fill) string {
	switch size := fill.Pool.Size(); {
	case fill.Pool == nil:
		return fmt.Sprint(fill.Used, " of an unknown pool")
	case size.BitLen() > 32:
		return fmt.Sprintf("%d of 2^%d", fill.Used, size.BitLen())
	default:
		return fmt.Sprintf("%d of %s (%d%%)", fill.Used, size, 100*int64(fill.Used)/size.Int64())
	}
}

// printLeaks gives a row to all that one container has left on one network.
func (s *session) printLeaks(leaks []audit.Leak) {
	var order []string
	groups := map[string][]audit.Leak{}
	for _, l := range leaks {
		key := l.Network + " " + cmp.Or(l.ContainerID, l.Address, l.Reason)
		if groups[key] == nil {
			order = append(order, key)
		}
		groups[key] = append(groups[key], l)
	}
	t := s.newTable()
	t.row("NETWORK", "POD OR CONTAINER", "ADDRESS", "AGE", "EVIDENCE")
	for _, key := range order[:min(len(order), maxLeakRows)] {
		l := slices.MinFunc(groups[key], func(a, b audit.Leak) int { return cmp.Compare(a.Kind, b.Kind) })
		age := ""
		if !l.Since.IsZero() {
			age = roughly(time.Since(l.Since))
		}
		t.row(l.Network, cmp.Or(l.Pod, shortID(l.ContainerID)), l.Address, age, l.Reason)
	}
	_ = t.Flush()
	if more := len(order) - maxLeakRows; more > 0 {
		s.say("and %d more; -o json lists them all", more)
	}
	s.say("")
	var kept []string
	for _, l := range leaks {
		if l.Kept != "" && !slices.Contains(kept, l.Kept) && len(kept) < maxLeakRows {
			kept = append(kept, l.Kept)
			s.say("Kept, %s: %s", cmp.Or(l.Pod, l.Address, shortID(l.ContainerID), "a cache file"), l.Kept)
		}
	}
}

func tally(leaks []audit.Leak) string {
	counts := map[residue.Kind]int{}
	for _, l := range leaks {
		counts[l.Kind]++
	}
	var parts []string
	for _, source := range residue.Sources {
		if counts[source.Kind] > 0 {
			parts = append(parts, console.Count(counts[source.Kind], source.One, source.Many))
		}
	}
	return strings.Join(parts, ", ")
}
