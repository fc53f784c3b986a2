package cli

import (
	"context"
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
	defineDirs(flags)
	return func(s *session) error {
		asJSON, err := wantsJSON()
		if err != nil {
			return err
		} else if *minAge < 0 {
			return usagef("--min-age must not be negative")
		}
		auditor, unread := s.newAuditor(*minAge)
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
func (s *session) newAuditor(minAge time.Duration) (auditor *audit.Auditor, unread []string) {
	in := s.installer()
	if err := in.Locate(); err != nil {
		unread = append(unread, err.Error())
	}
	auditor = &audit.Auditor{
		Networks: map[string]state.Chain{}, Stores: []state.Store{s.store}, CNIPath: in.PluginPath(), MinAge: minAge, Messages: s.messages(),
	}
	addStore := func(entry *netconf.Config) {
		if store := in.StoreOf(entry); !slices.Contains(auditor.Stores, store) {
			auditor.Stores = append(auditor.Stores, store)
		}
	}
	addStore(in.ShimConfig())
	networks, failures := in.Networks()
	for _, network := range slices.Backward(networks) {
		auditor.Networks[network.Name] = network.Plain
		addStore(network.Entry)
	}
	for _, failure := range failures {
		unread = append(unread, failure.Error())
	}
	return auditor, unread
}
