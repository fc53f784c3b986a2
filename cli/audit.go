package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/pflag"

	"cni-ledger/internal/audit"
	"cni-ledger/internal/netconf"
	"cni-ledger/state"
)

func defineAudit(flags *pflag.FlagSet) func(*session) error {
	fix := flags.Bool("fix", false, "give back what has leaked")
	minAge := flags.Duration("min-age", 5*time.Minute, "spare whatever is younger")
	counts := flags.Bool("counts", false, "print only each network's numbers, as JSON")
	wantsJSON := defineFormat(flags)
	n := defineNode(flags)
	return func(s *session) error {
		asJSON, err := wantsJSON()
		if err != nil {
			return err
		} else if *minAge < 0 {
			return usagef("--min-age must not be negative")
		}
		auditor, unread := s.newAuditor(n, *minAge)
		var fixed []audit.Leak
		var report *audit.Report
		if *fix {
			fixed, report, err = auditor.Fix(context.Background())
		} else {
			report, err = auditor.Run()
		}
		if err != nil {
			return err
		}
		report.Unchecked = append(report.Unchecked, unread...)
		if *counts {
			if err := printJSON(s.stdout, report.Tallies()); err != nil {
				return err
			}
		} else if !asJSON {
			s.printAudit(report, fixed, *fix)
		} else if err := printJSON(s.stdout, append([]audit.Leak{}, report.Leaks...)); err != nil {
			return err
		} else {
			for _, item := range report.Unchecked {
				say(s.stderr, "%s: not checked: %s", netconf.Type, item)
			}
		}
		if len(report.Leaks) > 0 {
			return errReported
		}
		return nil
	}
}

// newAuditor also returns what it could not read.
func (s *session) newAuditor(n *node, minAge time.Duration) (auditor *audit.Auditor, unread []string) {
	if err := n.locate(); err != nil {
		unread = append(unread, err.Error())
	}
	auditor = &audit.Auditor{
		Networks: map[string]state.Chain{}, Stores: []state.Store{s.store}, CNIPath: s.pluginPath(n), MinAge: minAge, Messages: printableWriter{s.stderr},
	}
	addStore := func(entry *netconf.Config) {
		if store := s.storeOf(entry); !slices.Contains(auditor.Stores, store) {
			auditor.Stores = append(auditor.Stores, store)
		}
	}
	addStore(netconf.ReadShimSettings(n.shimDir()))
	networks, failures := n.networks()
	for _, network := range slices.Backward(networks) {
		auditor.Networks[network.Name] = network.Plain
		addStore(network.Entry)
	}
	for _, failure := range failures {
		unread = append(unread, failure.Error())
	}
	return auditor, unread
}

// pluginPath is the runtime's, unless the environment has one and no flag does.
func (s *session) pluginPath(n *node) string {
	if s.flags.Changed("bin-dir") {
		return n.cniPath()
	}
	return cmp.Or(os.Getenv("CNI_PATH"), n.cniPath())
}

func count(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprint(n, " ", many)
}
