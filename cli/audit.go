package cli

import (
	"context"
	"slices"
	"time"

	"github.com/spf13/pflag"

	"cni-ledger/internal/audit"
	"cni-ledger/internal/console"
	"cni-ledger/internal/install"
	"cni-ledger/internal/netconf"
	"cni-ledger/state"
)

func defineAudit(flags *pflag.FlagSet) action {
	fix := flags.Bool("fix", false, "give back what has leaked")
	minAge := flags.Duration("min-age", 5*time.Minute, "spare whatever is younger")
	counts := flags.Bool("counts", false, "print only each network's numbers, as JSON")
	defineFormat(flags)
	defineDirs(flags)
	return func(s *session) error {
		if *minAge < 0 {
			return usagef("--min-age must not be negative")
		}
		auditor := s.newAuditor(*minAge)
		var fixed []audit.Leak
		var report *audit.Report
		var err error
		if *fix {
			fixed, report, err = auditor.Fix(context.Background())
		} else {
			report, err = auditor.Run()
		}
		if err != nil {
			return err
		}
		if *counts {
			if err := printJSON(s.stdout, report.Tallies()); err != nil {
				return err
			}
		} else if !s.asJSON {
			s.printAudit(report, fixed, *fix)
		} else if err := printJSON(s.stdout, append([]audit.Leak{}, report.Leaks...)); err != nil {
			return err
		} else {
			for _, item := range report.Unchecked {
				console.Say(s.stderr, "%s: not checked: %s", netconf.Type, item.Text)
			}
		}
		if len(report.Leaks) > 0 {
			return errReported
		}
		return nil
	}
}

func (s *session) newAuditor(minAge time.Duration) *audit.Auditor {
	in := s.installer()
	auditor := &audit.Auditor{Stores: []state.Store{s.store}, MinAge: minAge, Messages: s.messages()}
	if err := in.Locate(); err != nil {
		auditor.Unread = append(auditor.Unread, err)
	}
	networks, failures := in.Networks()
	auditor.Networks, auditor.CNIPath = install.Chains(networks), in.PluginPath()
	auditor.Unread = append(auditor.Unread, failures...)
	addStore := func(entry *netconf.Config) {
		if store := in.StoreOf(entry); !slices.Contains(auditor.Stores, store) {
			auditor.Stores = append(auditor.Stores, store)
		}
	}
	addStore(in.ShimConfig())
	for _, network := range networks {
		addStore(network.Entry)
	}
	return auditor
}
